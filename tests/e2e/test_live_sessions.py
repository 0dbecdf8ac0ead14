"""A stored session across runs: rotation, revocation and being signed out."""

import itertools
import threading
import time

import pytest

from tests.support.site import Response, redirect
from tests.support.waiting import wait_until

SECRET = "real-session-value-number-{}"


@pytest.fixture
def app(site, runner, state_file):
    """Only the newest session value works, and /news makes a new one."""
    s, numbers = site(), itertools.count()

    def renew():
        s.valid = SECRET.format(next(numbers))
        return s.valid

    def sign_in():
        state = state_file(s, cookies={"sid": renew(), "old": "1"})
        runner("session", "import", "work", state, "--site", s, "--signed-out", "/login").check()

    s.route("/me", lambda request: "signed in" if request.cookies.get("sid") == s.valid else redirect("/login"))
    s.route("/news", lambda request: Response("ok", headers={"set-cookie": f"sid={renew()}; HttpOnly; Path=/"}))
    s.sign_in, s.sign_out = sign_in, renew
    sign_in()
    return s


def visits(app, *paths):
    return f"""
        def run(page):
            return [page.goto("{app.origin}" + path).text() for path in {paths!r}]
    """


WAITER = """
    import sys

    def run(page):
        site = sys.argv[1]
        page.goto(f"{site}/wait", timeout=120_000)
        page.evaluate("fetch('/anonymous', {credentials: 'omit'})")
        page.goto(f"{site}/me")
        part = page.evaluate("fetch('/file', {headers: {Range: 'bytes=510-'}}).then(reply => reply.text())")
        return {"cookies": {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}, "part": part}
"""


@pytest.mark.threat("stale-cookie")
def test_what_a_site_sets_in_one_run_reaches_another_and_the_vault(runner, run_job, app):
    added, rotated = "Cq8vK2mXw9Lr4Tn7Bc5Hd3Jf", threading.Event()
    app.route("/add", "ok", headers=[("set-cookie", f"extra={added}; HttpOnly"), ("set-cookie", "old=; Max-Age=0")])
    app.route("/wait", lambda request: str(rotated.wait(120)))
    app.route("/anonymous", "ok", headers={"set-cookie": "sid=a-visitor-with-no-login; HttpOnly"})

    @app.route("/file")
    def file(request):
        whole = "-" * 500 + SECRET.format(0)
        first = int(request.headers["range"].removeprefix("bytes=").removesuffix("-"))
        return Response(whole[first:], 206, {"content-range": f"bytes {first}-{len(whole) - 1}/{len(whole)}"})

    waiter = runner.start_job(WAITER, "--session", "work", args=[app.origin])
    wait_until(lambda: app.seen("/wait"), timeout=120)
    changes = f"""
        def run(page):
            page.goto("{app.url("/news")}")
            page.goto("{app.url("/add")}")
            page.evaluate("localStorage.a = 1")
    """
    run_job(changes, "--session", "work", "--save-storage").check()
    rotated.set()
    value = waiter.wait().check().value

    real = {"sid": SECRET.format(1), "extra": added}
    assert (app.seen("/anonymous")[0].cookies, app.seen("/me")[0].cookies) == ({}, real)
    assert value["cookies"].keys() == real.keys()
    assert not {SECRET.format(0), *real.values()} & set(value["cookies"].values())
    assert value["part"] == value["cookies"]["sid"][10:]
    exported = runner("session", "export", "work").json
    assert {cookie["name"]: cookie["value"] for cookie in exported["cookies"]} == real
    assert exported["origins"][0]["localStorage"] == [{"name": "a", "value": "1"}]


@pytest.mark.threat("after-stop")
def test_revoking_ends_a_run_and_its_websocket(runner, app):
    job = f"""
        def run(page):
            page.goto("{app.url("/me")}")
            page.evaluate('''new Promise(end => {{
                const socket = new WebSocket("{app.ws_url("/live")}");
                setInterval(() => socket.send(Date.now()), 50);
            }})''')
    """
    running = runner.start_job(job, "--session", "work", "--write", f"WS {app}/live")
    wait_until(lambda: app.messages, 120)
    runner("session", "revoke", "work").check()
    revoked = time.time()
    assert running.wait().check(4).events[-1]["outcome"] == "signed_out"
    assert int(app.messages[-1]) / 1000 < revoked + 1


@pytest.mark.threat("self-sign-in")
def test_signed_out_with_nobody_there_is_exit_4(run_job, app):
    app.sign_out()
    assert "runner session login work" in run_job(visits(app, "/me"), "--session", "work").check(4).stderr
    assert [request.path for request in app.requests] == ["/me"]


@pytest.mark.threat("self-sign-in")
def test_signed_out_waits_for_a_person_and_goes_on(runner, app):
    app.sign_out()
    running = runner.start_job(visits(app, "/me"), "--session", "work", "--approvals", "queue")
    assert wait_until(lambda: runner("approvals", "--json").json, 120, interval=0.2)[0]["kind"] == "sign-in"
    app.sign_in()
    assert running.wait().check().value == ["signed in"]
    assert [request.path for request in app.requests] == ["/me", "/me"]


def test_a_login_that_is_withheld_from_plain_http_is_not_called_signed_out(runner, site, state_file):
    s = site("shop.test")
    s.route("/me", lambda request: "signed in" if request.cookies.get("sid") == SECRET else redirect("/login"))
    runner("session", "import", "shop", state_file(s, cookies={"sid": SECRET}), "--site", s, "--signed-out", "/login")
    job, options = visits(s, "/me"), ["--session", "shop", "--resolve", "shop.test=127.0.0.1"]
    assert f"To send it: --allow {s.origin}" in runner("run", *options, runner.job(job)).check().stderr
    assert SECRET not in str([request.cookies for request in s.requests])
    assert runner("run", *options, "--allow", s.origin, runner.job(job)).check().value == ["signed in"]
