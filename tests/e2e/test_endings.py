"""Exit 0 means done: each way in tells of a write that was not sent or not answered."""

import json

import pytest

from browser_runner import Job, RunFailed
from browser_runner import run_job as run_in_python
from tests.support.service import running_service
from tests.support.site import Response

SEND = """
import json, sys
def run(page):
    page.goto(sys.argv[1])
    for url, options in json.loads(sys.argv[2]):
        page.evaluate("([url, options]) => fetch(url, options).then(() => 0, () => 0)", [url, options])
"""
JSON_POST = {"method": "POST", "headers": {"content-type": "application/json"}, "body": "{}"}


def endings(problems):
    return {(each["outcome"], each["method"], each["path"]) for each in problems if each["outcome"] != "ok"}


@pytest.fixture
def forgetful(raw_site):
    """Answers a GET, and hangs up on any other request once it has read it."""

    async def reply(reader, writer):
        if (await reader.readuntil(b"\r\n\r\n")).startswith(b"GET"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\nok")
        writer.close()

    return raw_site(reply)


def test_a_write_to_the_apps_other_host_is_refused_even_if_only_its_preflight_is_sent(run_job, site, tmp_path):
    app, api, stranger = site("app.localhost"), site("api.app.localhost"), site("stranger.localhost")
    app.route("/kept", Response(status=204))
    harmless = [["/kept", JSON_POST], [stranger.url("/track"), JSON_POST], [api.url("/read"), {}]]
    options = ["--allow", app, "--write", f"POST {app}/kept", "--result", "result.json"]
    run_job(SEND, *options, args=[app.url("/"), json.dumps(harmless)]).check()
    assert len(app.seen("/kept")) == 1
    result = run_job(SEND, *options, args=[app.url("/"), json.dumps([[api.url("/save"), JSON_POST]])]).check(3)
    assert f"POST {api}/save" in result.stderr
    assert endings(json.loads((tmp_path / "result.json").read_text())["problems"]) == {("refused", "POST", "/save")}
    assert (api.connections, stranger.connections) == (0, 0)


def test_a_write_with_no_answer_outranks_a_refused_one_by_every_way_in(runner, forgetful, tmp_path):
    args = [forgetful.url("/"), json.dumps([["/save", JSON_POST], ["/other", JSON_POST]])]
    rules = ["--allow", forgetful, "--write", f"POST {forgetful}/save"]
    expected = {("incomplete", "POST", "/save"), ("refused", "POST", "/other")}
    with pytest.raises(RunFailed) as failed:
        run_in_python(Job.from_source(SEND), args, allow=forgetful.name, write=rules[-1])
    assert (failed.value.exit_code, endings(failed.value.result.problems)) == (5, expected)
    with running_service(runner, "--pool", "0", *rules) as service:
        result = runner.run_job(SEND, "--result", "result.json", args=args, env=service.env).check(5)
    assert f"lost    POST {forgetful}/save: it was sent, and got no answer" in result.stderr
    written = json.loads((tmp_path / "result.json").read_text())
    assert (written["outcome"], endings(written["problems"])) == ("incomplete", expected)


def test_debugging_shows_no_secret_and_no_page_content(run_job, site, state_file):
    app, secret = site(), "a-real-cookie-of-some-length"
    app.route("/page", "<h1>private heading</h1>", headers={"x-note": "private header"})
    state = state_file(app, cookies={"sid": secret}, local_storage={"draft": "private draft"})
    requests = [["/save?q=private", {"method": "POST", "body": "private body"}], ["/echo", {}]]
    options = ["--allow", app, "--state", state, "--write", f"POST {app}/save", "--env", "A=private variable"]
    result = run_job(SEND, *options, args=[app.url("/page"), json.dumps(requests)], env={"RUNNER_LOG": "debug"})
    lines = [line for line in result.check().stderr.splitlines() if " debug " in line]
    assert {line.split()[2].split(".")[0] for line in lines} == {"browser_runner", "browser_runner_proxy"}
    assert app.seen("/save")[0].cookies["sid"] == secret
    assert [word for word in (secret, "private") if word in result.stderr] == []


def test_a_job_that_ends_at_a_sign_in_form_which_a_script_drew_is_told_so(run_job, site, state_file):
    app = site()
    draw = "<script>document.write('<input ' + 'type=pass' + 'word %s>')</script>"
    app.route("/out", draw % "")
    app.route("/in", draw % "hidden")
    options = ["--allow", app, "--state", state_file(app, cookies={"sid": "a-real-cookie-of-some-length"})]
    said = [run_job(SEND, *options, args=[app.url(path), "[]"]).check().stderr for path in ("/out", "/in")]
    assert ["ended at a sign-in form" in summary for summary in said] == [True, False]


@pytest.fixture
def drawing_app(site):
    """A single-page app that draws its sign-in form, at a route of that name, unless `POST /me` says yes."""
    app = site()
    app.route(
        "/list",
        """<body><script>
            fetch("/me", {method: "POST"}).then(reply => {
                if (!reply.ok) history.replaceState(0, "", "/login");
                document.body.innerHTML = reply.ok ? "<main>Mail</main>" : "<main><input type=pass" + "word></main>";
            });
        </script>""",
    )
    return app


READ_LIST = """
import sys
def run(page):
    for each in [page.context.browser.new_context(storage_state={}).new_page() for _ in sys.argv[2:]] + [page]:
        each.goto(sys.argv[1])
        each.wait_for_selector("main")
"""


def test_an_imported_login_that_has_ended_does_not_end_well(runner, drawing_app, state_file):
    app, valid = drawing_app, {"a-real-cookie-of-some-length"}
    app.route("/me", lambda request: Response({}, 200 if request.cookies.get("sid") in valid else 403))
    state = state_file(app, cookies={"sid": "a-real-cookie-of-some-length"})
    runner("session", "import", "work", state, "--site", app).check()
    check = ["--read", f"POST {app}/me"]
    runner.run_job(READ_LIST, "--session", "work", *check, args=[app.url("/list"), "and a fresh context"]).check()
    assert [bool(request.cookies) for request in app.seen("/me")] == [False, True]

    refused = runner.run_job(READ_LIST, "--session", "work", args=[app.url("/list")]).check(3)
    assert "may have signed the login out" in refused.stderr and len(app.seen("/me")) == 2
    assert "signed out" not in runner("session", "list").check().stdout

    valid.clear()
    for login in (["--session", "work"], ["--allow", app, "--state", state]):
        assert (
            "ended at a sign-in form"
            in runner.run_job(READ_LIST, *login, *check, args=[app.url("/list")]).check(4).stderr
        )


def test_a_401_shows_that_a_form_follows_a_sign_out_though_a_write_was_refused(run_job, drawing_app, state_file):
    app = drawing_app
    app.route("/me", Response({}, 401))
    options = ["--allow", app, "--state", state_file(app, cookies={"sid": "a-real-cookie-of-some-length"})]
    job = READ_LIST + """    page.request.post(sys.argv[1])\n"""
    run_job(job, *options, "--read", f"POST {app}/me", args=[app.url("/list")]).check(4)
    assert [request.method for request in app.seen("/list")] == ["GET"]


def test_a_job_may_end_at_a_served_form_that_it_opened_itself(run_job, site, state_file):
    app = site()
    app.route("/login", "<input type=password>")
    app.route("/mail", Response(status=302, headers={"location": "/login"}))
    options = ["--allow", app, "--state", state_file(app, cookies={"sid": "a-real-cookie-of-some-length"})]
    for path, code in (("/login", 0), ("/mail", 4)):
        run_job(SEND, *options, args=[app.url(path), "[]"]).check(code)
