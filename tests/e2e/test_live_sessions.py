"""A stored session across runs: rotation, revocation, being signed out, and API keys."""

import itertools
import json
import time

import pytest

from tests.support.site import Response, redirect
from tests.support.waiting import wait_until

SECRET = "real-session-value-number-{}"


@pytest.fixture
def app(site, runner, state_file):
    """Only the newest session value works, and /rotate makes a new one."""
    s, numbers = site(), itertools.count()

    def renew():
        s.valid = SECRET.format(next(numbers))
        return s.valid

    def sign_in():
        state = state_file(s, cookies={"sid": renew()})
        runner("session", "import", "work", state, "--site", s, "--signed-out", "/login").check()

    s.route("/me", lambda request: "signed in" if request.cookies.get("sid") == s.valid else redirect("/login"))
    s.route("/rotate", lambda request: Response("ok", headers={"set-cookie": f"sid={renew()}; HttpOnly; Path=/"}))
    s.sign_in, s.sign_out = sign_in, renew
    sign_in()
    return s


def visits(app, *paths):
    return f"""
        def run(page):
            return [page.goto("{app.origin}" + path).text() for path in {paths!r}]
    """


def test_a_rotation_in_one_run_reaches_another_and_the_vault(runner, run_job, app):
    app.route("/pause", lambda request: wait_until(lambda: app.seen("/go")) and "ok")
    first = runner.start_job(visits(app, "/me", "/pause", "/me"), "--session", "work")
    wait_until(lambda: app.seen("/pause"))
    keeps = visits(app, "/rotate", "/go").replace(
        "return", f"page.goto('{app.url('/')}'); page.evaluate('localStorage.a = 1');"
    )
    run_job(keeps, "--session", "work", "--save-storage").check()
    assert first.wait().check().value == ["signed in", "ok", "signed in"]
    exported = runner("session", "export", "work").json
    assert [cookie["value"] for cookie in exported["cookies"]] == [SECRET.format(1)]
    assert exported["origins"][0]["localStorage"] == [{"name": "a", "value": "1"}]


def test_revoking_ends_a_run_and_its_websocket(runner, app):
    job = f"""
        def run(page):
            page.goto("{app.url("/me")}")
            page.evaluate('''new Promise(end => {{
                const socket = new WebSocket("{app.ws_url("/live")}");
                setInterval(() => socket.send("tick"), 50);
            }})''')
    """
    running = runner.start_job(job, "--session", "work", "--write", f"WS {app}/live")
    wait_until(lambda: app.messages)
    runner("session", "revoke", "work").check()
    time.sleep(0.2)
    sent = len(app.messages)
    assert running.wait().check(4).events[-1]["outcome"] == "signed_out"
    assert len(app.messages) == sent


def test_signed_out_with_nobody_there_is_exit_4(run_job, app):
    app.sign_out()
    assert "runner session login work" in run_job(visits(app, "/me"), "--session", "work").check(4).stderr
    assert [request.path for request in app.requests] == ["/me"]


def test_signed_out_waits_for_a_person_and_goes_on(runner, app):
    app.sign_out()
    running = runner.start_job(visits(app, "/me"), "--session", "work", "--approvals", "queue")
    assert wait_until(lambda: runner("approvals", "--json").json)[0]["kind"] == "sign-in"
    app.sign_in()
    assert running.wait().check().value == ["signed in"]
    assert [request.path for request in app.requests] == ["/me", "/me"]


def test_a_model_api_streams_to_a_job_that_holds_a_stand_in(runner, site, ca_file):
    api, key = site(http2=True), "sk-real-key-0123456789abcdef"

    def reply(request):
        yield f"data: {request.headers['authorization']}\n\n".encode()
        wait_until(lambda: api.seen("/next"))
        yield b"data: done\n\n"

    api.route("/v1/chat", lambda request: Response(reply(request), headers={"content-type": "text/event-stream"}))
    agent = f"""
import json, os, urllib.request as u
key = os.environ["MODEL_KEY"]
stream = u.urlopen(u.Request("{api.url("/v1/chat")}", json.dumps({{"prompt": key}}).encode(),
                             {{"Authorization": "Bearer " + key, "Content-Type": "application/json"}}))
first = stream.readline().decode()
u.urlopen("{api.url("/next")}")
print(json.dumps([key, first, stream.read().decode()]))
"""
    options = ["--secret", f"MODEL_KEY={api}", "--read", f"POST {api}/v1/chat", "--ca-file", ca_file]
    result = runner("run", *options, "--", "python3", "-c", agent, env={"MODEL_KEY": key}).check()
    stand_in, first, rest = result.value
    assert (first, rest) == (f"data: Bearer {stand_in}\n", "\ndata: done\n\n")
    [request] = api.seen("/v1/chat")
    assert (request.headers["authorization"], request.json) == (f"Bearer {key}", {"prompt": stand_in})
    assert key not in result.stdout + result.stderr + json.dumps(result.events)
