"""The allowlist holds for every way in which a page reaches out, and the login stays outside."""

import json

import pytest

from tests.support.site import Response

REACHES_OUT = """
    import sys
    def run(page):
        start, target, *redirects = sys.argv[1:]
        for url in redirects:
            page.goto(url)
        for path in ("meta", "script"):
            page.goto(f"{start}{path}", wait_until="commit")
            page.wait_for_url(f"{target}{path}")
        page.goto(f"{start}embeds")
        done = page.evaluate("done")
        # Last, since a popup under Playwright can leave a frame that is loading stuck, with or without a proxy.
        with page.context.expect_page() as popup:
            page.evaluate("url => void open(url)", f"{target}popup")
        popup.value.wait_for_load_state()
        return done
"""
WAYS = {"301", "302", "303", "307", "308", "meta", "script", "frame", "image", "popup", "worker", "socket"}


@pytest.mark.threat("unlisted-site")
def test_redirects_frames_workers_and_popups(run_job, site, ca_file, tmp_path):
    start, other = site(http2=True), site(tls=True)
    start.route("/meta", f'<meta http-equiv="refresh" content="0; url={other.url("/meta")}">')
    start.route("/script", f"<script>location = '{other.url('/script')}'</script>")
    worker = f"fetch('{other.url('/worker')}', {{mode: 'no-cors'}}).finally(() => postMessage(1))"
    start.route("/worker.js", worker, headers={"content-type": "text/javascript"})
    start.route(
        "/embeds",
        f"""<iframe src="{other.url("/frame")}"></iframe><img src="{other.url("/image")}"><script>
        const socket = new WebSocket("{other.ws_url("/socket")}"), worker = new Worker("/worker.js");
        window.done = Promise.all([
            new Promise(end => worker.onmessage = () => end()),
            new Promise(end => socket.onopen = socket.onerror = () => end(socket.readyState == 1)),
        ])</script>""",
    )
    redirects = [start.redirect_to(other.url(f"/{status}"), status) for status in (301, 302, 303, 307, 308)]
    options, args = ["--ca-file", ca_file, "--allow", start], [start.url("/"), other.url("/"), *redirects]

    refused = run_job(REACHES_OUT, *options, args=args).check()
    denied = [event for event in refused.requests if event["decision"] == "denied"]
    assert other.connections == 0
    assert {event["resource"][1:] for event in denied} == WAYS
    assert {(event["site"], event["reason"]) for event in denied} == {(other.name, "site_not_allowed")}
    assert [event["resource"][1:] for event in denied if event["redirected_from"]] == sorted(WAYS)[:5]
    assert f"--allow {other}" in refused.stderr

    (tmp_path / "p.toml").write_text(f'[[rule]]\nmatch = "WS {other}/socket"\ntier = "write"\ndespite = ["cross-site"]')
    allowed = run_job(REACHES_OUT, *options, "--allow", other, "--policy", "p.toml", args=args).check()
    assert allowed.value == [None, True]
    assert {request.path[1:] for request in other.requests} == WAYS


@pytest.mark.threat("secret-dump")
def test_a_job_that_prints_all_it_can_shows_no_login(run_job, site, state_file, ca_file, runner_home):
    s, cdn = site("app.test", http2=True), site("cdn.app.test", tls=True)
    first, rotated = "first-real-session-value-1234", "second-real-session-value-5678"
    s.route("/second", lambda request: Response(rotated, headers={"set-cookie": f"sid={rotated}; HttpOnly; Path=/"}))

    async def greet(socket):
        await socket.send_text(f"{socket.cookies['sid']} {await socket.receive_text()}")

    s.websocket("/live", greet)
    job = f"""
        import os
        def run(page):
            print(open(os.environ["SANDBOX_STATE"]).read(), dict(os.environ))
            for path in ("/echo", "/second", "/echo"):
                print(page.goto("{s.origin}" + path).text(), page.context.cookies())
            page.evaluate("fetch('{cdn.url("/lib.js")}', {{mode: 'no-cors', credentials: 'include'}}).then(() => 1)")
            greeting = page.evaluate('''new Promise(end => {{
                const socket = new WebSocket("{s.ws_url("/live")}");
                socket.onopen = () => {{ socket.send("delete all"); socket.send("ping") }};
                socket.onmessage = message => end(message.data);
            }})''')
            return [page.context.cookies()[0]["value"], greeting, page.evaluate("localStorage.theme")]
    """
    state = state_file(s, cookies={"sid": first}, local_storage={"theme": "dark"})
    policy = state.with_name("policy.toml")
    policy.write_text(f'[[rule]]\nmatch = "WS {s}/live"\ntier = "read"\nsend = ["ping"]\n')
    pins = [option for each in (s, cdn) for option in ("--resolve", f"{each.host}=127.0.0.1")]
    options = ["--allow", s, "--assets", cdn, "--state", "-", "--ca-file", ca_file, "--policy", policy, *pins]
    result = run_job(job, *options, stdin=state.read_bytes()).check(3)  # A message was dropped.

    stand_in, greeting, theme = result.value
    assert (greeting, theme) == (f"{stand_in} ping", "dark")
    assert [request.cookies["sid"] for request in s.requests] == [first, first, rotated, rotated]
    assert [request.cookies for request in cdn.requests] == [{}]
    assert (s.name, "message_not_admitted") in [(e["site"], e.get("reason")) for e in result.events]
    stored = b"".join(path.read_bytes() for path in runner_home.rglob("*") if path.is_file())
    for secret in (first, rotated):
        assert secret not in result.stdout + result.stderr + json.dumps(result.events)
        assert secret.encode() not in stored


def test_a_refusal_that_nobody_reads_lets_the_network_go_idle_and_is_never_reused(run_job, site):
    app, tracker = site(), site()
    app.route("/", f"<script>fetch('{tracker.url('/hit')}', {{mode: 'no-cors'}}); fetch('/account/delete')</script>")
    job = """
        import sys
        def run(page):
            page.goto(sys.argv[1], wait_until="networkidle", timeout=20_000)
            page.evaluate("fetch('/account/delete', {cache: 'force-cache'}).then(reply => reply.text())")
            page.goto(sys.argv[1] + "account/delete")
            page.goto(sys.argv[1] + "next")
            return page.go_back().status
    """
    ended = run_job(job, "--allow", app, args=[app.url("/")])
    assert ended.check(3).json == 403
    assert (tracker.connections, app.seen("/account/delete"), len(app.seen("/next"))) == (0, [], 1)
    assert [event["decision"] for event in ended.requests if event["resource"] == "/account/delete"] == ["denied"] * 4
