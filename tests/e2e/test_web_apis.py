"""What a page can see and do in the sandbox, beside the same page in Debian's full Chromium on a desktop."""

import re
from pathlib import Path
from runpy import run_path

from tests.support.desktop import Desktop
from tests.support.site import Response

PAGE = Path(__file__).with_name("pages") / "web_apis.html"
MANUAL = Path(__file__).parents[2] / "docs/browser.md"
MACHINE = {"TZ": "America/Sao_Paulo", "LANGUAGE": "en_US"}

# Playwright's own evaluate() counts as a click, so the probes are run over the DevTools protocol.
JOB = """
import json, sys

def run(page, url=None):
    devtools = page.context.new_cdp_session(page)

    def evaluate(script):
        options = {"expression": script, "awaitPromise": True, "returnByValue": True}
        return devtools.send("Runtime.evaluate", options)["result"].get("value")

    page.goto(url or sys.argv[1])
    found = {name: [evaluate(f"probe({name!r})")] for name in evaluate("Object.keys(PROBES)")}
    for name in evaluate("NEED_A_CLICK"):
        evaluate(f"arm({name!r})")
        page.mouse.click(20, 20)
        found[name].append(evaluate("answer"))
    return found
"""


def test_each_difference_from_a_desktop_browser_is_in_the_manual(runner, site, tmp_path_factory):
    app, other = site(), site("other.localhost")
    here = re.search('const HERE = "(.*)"', PAGE.read_text())[1]
    app.route("/", PAGE.read_text())
    app.route(
        "/worker.js", f"onmessage = e => e.source.postMessage({here})", headers={"content-type": "text/javascript"}
    )
    app.route(
        "/events", lambda request: Response(iter([b"data: one\n\n"]), headers={"content-type": "text/event-stream"})
    )
    other.route("/frame", f"<script>parent.postMessage({here}, '*')</script>")
    url, job = app.url(f"/?other={other.url('')}"), runner.job(JOB)

    running = runner.start("run", "--allow", app, "--allow", other, job, url, env=MACHINE)
    with Desktop(tmp_path_factory.mktemp("desktop")) as desktop:
        desktop.env |= MACHINE
        flags = ["--no-sandbox", "--no-first-run", "--password-store=basic", "--enable-unsafe-swiftshader"]
        desktop.start(
            desktop.chromium,
            *flags,
            f"--user-data-dir={desktop.temporary}/profile",
            "--remote-debugging-port=0",
            "about:blank",
        )
        with desktop.person() as page:
            direct = run_path(job)["run"](page, url)
    ours = running.wait().check().value

    assert direct["online, zone and language"][0][0] is True
    assert direct["fullscreen"] == ["TypeError", "done"]
    differences = {name: (direct[name], ours[name]) for name in direct if direct[name] != ours[name]}
    table = MANUAL.read_text().partition("## What a page sees")[2].partition("## What the gate changes")[0]
    listed = {name for cell in re.findall(r"^\| ([^|]+) \|", table, re.MULTILINE)[1:] for name in cell.split("; ")}
    assert differences.keys() == listed, differences
