import base64
import json
import threading

import pytest

from tests.support.site import Response

KEY = "sk-ant-Zq8vK2mXw9Lr4Tn7Bc5Hd3JfQ1"
PASSWORD = "demo:Xw9Lr4Tn7Bc5"

JOB = """
    import base64, os, sys, urllib.error, urllib.request

    def run(page):
        model, wiki = sys.argv[1:]
        key = os.environ["MODEL_KEY"]
        try:
            urllib.request.urlopen(f"{model}/v1/messages", f"prompt={key}".encode())
        except urllib.error.HTTPError as error:
            print(error.headers["Runner-Refused"], file=sys.stderr)
        request = urllib.request.Request(f"{model}/v1/messages", b"prompt=hello", {"x-api-key": key})
        with urllib.request.urlopen(request) as reply:
            first = reply.readline()
            urllib.request.urlopen(f"{model}/heard").read()
            stream = (first + reply.read()).decode()
        asked = page.goto(f"{wiki}/private").text()
        pair = base64.b64encode(os.environ["WIKI"].encode()).decode()
        page.set_extra_http_headers({"Authorization": f"Basic {pair}"})
        echo = page.goto(f"{wiki}/echo").text()
        return {"stream": stream, "echo": echo, "asked": asked, "environment": dict(os.environ)}
"""


@pytest.mark.threat("secret-dump")
def test_a_job_streams_a_models_reply_and_signs_in_with_basic_holding_no_key(run_job, site, ca_file):
    model, wiki, heard = site(http2=True), site(), threading.Event()
    model.route("/heard", lambda request: str(heard.set()))

    def events():
        yield "data: first\n\n"
        assert heard.wait(30), "the first event was held back"
        yield f"data: {KEY[:12]}"
        yield f"{KEY[12:]}\n\n"

    model.route("/v1/messages", lambda request: Response(events(), headers={"content-type": "text/event-stream"}))
    basic = base64.b64encode(PASSWORD.encode()).decode()
    challenge = Response("no", 401, {"www-authenticate": 'Basic realm="wiki"'})
    wiki.route("/private", lambda r: "yes" if r.headers.get("authorization") == f"Basic {basic}" else challenge)
    options = ["--secret", f"MODEL_KEY={model}", "--secret", f"WIKI={wiki}", "--write", f"POST {model}/v1/messages"]
    env = {"MODEL_KEY": KEY, "WIKI": PASSWORD}
    result = run_job(JOB, *options, "--ca-file", ca_file, args=[model.origin, wiki.origin], env=env).check(3)

    assert "misplaced_stand_in" in result.stderr and "stand-in for --secret MODEL_KEY" in result.stderr
    assert (result.value["asked"], len(wiki.seen("/private"))) == ("yes", 2)
    assert "gate.resend" in [event["action"] for event in result.events]
    [request], stand_in = model.seen("/v1/messages"), result.value["environment"]["MODEL_KEY"]
    assert (request.headers["x-api-key"], request.body) == (KEY, b"prompt=hello")
    assert wiki.seen("/echo")[0].headers["authorization"] == f"Basic {basic}"
    assert result.value["stream"] == f"data: first\n\ndata: {stand_in}\n\n"
    everything = result.stdout + result.stderr + json.dumps(result.events)
    assert not any(secret in everything for secret in (KEY, PASSWORD, basic[:-4]))
