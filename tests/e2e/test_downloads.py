"""A download through the gate ends in --out, or in the run's problems."""

import asyncio
import json

from tests.support.site import Response

CLICKS = """
import sys
def run(page):
    page.goto(sys.argv[1])
    for link in page.locator("a").all():
        link.click()
"""


def test_downloads_that_are_answered_after_the_job_ends_or_never(runner, site, tmp_path):
    async def late(request):
        await asyncio.sleep(60 if request.path == "/never" else 1.5)
        return Response(
            b"from the site", headers={"content-disposition": f"attachment; filename={request.path[1:]}.csv"}
        )

    app = site()
    app.route("/", "<a download href=/never>1</a> <a download href=/link>2</a> <a target=_blank href=/tab>3</a>")
    for path in ("/never", "/link", "/tab"):
        app.route(path, late)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link.csv").write_text("mine")
    runner.patch("from browser_runner.run import transfers; transfers._ANSWER_WAIT = 5")
    runner.run_job(CLICKS, "--allow", app, "--out", "out", "--result", "result.json", args=[app.url("/")]).check(5)
    saved = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert saved == {"link.csv": "mine", "link (1).csv": "from the site", "tab.csv": "from the site"}
    problems = json.loads((tmp_path / "result.json").read_text())["problems"]
    assert [(one["kind"], one["path"]) for one in problems] == [("download_lost", "/never"), ("file_renamed", None)]
