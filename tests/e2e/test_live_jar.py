"""Two runs of one session, in separate processes, with real browsers."""

import threading

from tests.support.site import Response
from tests.support.waiting import wait_until

FIRST, ROTATED, ADDED, VISITOR = (f"{letter}q8vK2mXw9Lr4Tn7Bc5Hd3Jf" for letter in "ABCD")

WAITER = """
    import sys

    def run(page):
        site = sys.argv[1]
        page.goto(f"{site}/wait", timeout=120_000)
        page.evaluate("fetch('/anonymous', {credentials: 'omit'})")
        page.goto(f"{site}/after")
        part = page.evaluate("fetch('/file', {headers: {Range: 'bytes=510-'}}).then(reply => reply.text())")
        return {"cookies": {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}, "part": part}
"""


def test_what_a_site_sets_in_one_run_reaches_another(runner, run_job, site, state_file):
    app, rotated = site(), threading.Event()
    lines = [f"sid={ROTATED}; HttpOnly", f"extra={ADDED}; HttpOnly", "old=; Max-Age=0"]
    app.route("/rotate", "ok", headers=[("set-cookie", line) for line in lines])
    app.route("/wait", lambda request: str(rotated.wait(120)))
    app.route("/anonymous", "ok", headers={"set-cookie": f"sid={VISITOR}; HttpOnly"})

    @app.route("/file")
    def file(request):
        whole, first = "-" * 500 + FIRST, int(request.headers["range"].removeprefix("bytes=").removesuffix("-"))
        return Response(whole[first:], 206, {"content-range": f"bytes {first}-{len(whole) - 1}/{len(whole)}"})

    runner("session", "import", "app", state_file(app, cookies={"sid": FIRST, "old": "1"}), "--site", app).check()
    waiter = runner.start_job(WAITER, "--session", "app", args=[app.origin])
    wait_until(lambda: app.seen("/wait"), timeout=120)
    run_job(f"def run(page): page.goto({app.url('/rotate')!r})", "--session", "app").check()
    rotated.set()
    value = waiter.wait().check().value

    assert app.seen("/anonymous")[0].cookies == {}
    assert app.seen("/after")[0].cookies == {"sid": ROTATED, "extra": ADDED}
    assert value["cookies"].keys() == {"sid", "extra"}
    assert not {FIRST, ROTATED, ADDED} & set(value["cookies"].values())
    assert value["part"] == value["cookies"]["sid"][10:]
