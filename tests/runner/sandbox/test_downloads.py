"""Each download ends in out/, or is reported as lost, whichever browser or form of job made it."""

import asyncio

import pytest

from tests.support.sandbox import claimed, get_files, run

pytestmark = [pytest.mark.anyio, pytest.mark.container]

LINKS = "".join(f"<a id={name} href=/{name}>x</a> " for name in ("whole", "cut", "endless", "huge")).encode()
CLICK = """
def click_all(page, tag):
    page.goto(f"http://{tag}.test/")
    def fetch(name):
        with page.expect_download() as started:
            page.click(f"#{name}")
        return started.value
    whole = fetch("whole")
    whole.save_as(f"out/sorted/{whole.suggested_filename}")
    assert fetch("cut").failure()
    fetch("endless").cancel()
"""


async def serve(stream):
    """Files are named after their site and their link."""
    host, _, name = (await stream.read()).split()[1].decode().removeprefix("http://").partition(".test/")
    if not name:
        stream.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\nconnection: close\r\n\r\n" + LINKS)
        return
    length = {"whole": 2000, "huge": 2**32}.get(name, 4000)
    head = f"HTTP/1.1 200 OK\r\ncontent-type: text/csv\r\ncontent-length: {length}\r\nconnection: close\r\n"
    stream.write(f"{head}content-disposition: attachment; filename={host}-{name}.csv\r\n\r\n".encode() + b"a" * 2000)
    if name == "endless":
        await asyncio.Future()


def lost(outputs):
    return sorted(problem.message for problem in outputs.problems if problem.outcome == "incomplete")


@pytest.mark.threat("out-replace")
async def test_downloads_of_every_browser_are_kept_or_reported(tmp_path):
    job = f"""{CLICK}
def run(page):
    click_all(page, "shared")
    click_all(page.context.browser.new_page(), "context")
    open("out/own.txt", "w").close()
"""
    script = f"""{CLICK}
import os
from playwright.sync_api import sync_playwright
with sync_playwright() as p:
    click_all(p.chromium.launch().new_page(), "launched")
    page = p.chromium.connect_over_cdp(os.environ["SANDBOX_CDP_URL"]).contexts[0].pages[0]
    click_all(page, "connected")
    for name in ("huge", "endless"):
        with page.expect_download():
            page.click(f"#{{name}}")
    page.wait_for_timeout(500)
    os._exit(1)
"""
    async with claimed(serve) as sandbox:
        assert (await run(sandbox, job)).stderr == ""
        assert (await run(sandbox, script)).stderr == "The page was at http://connected.test/\n"
        meanwhile = await get_files(sandbox, tmp_path, final=False)
        at_end = await get_files(sandbox, tmp_path)
    tags = ["connected", "context", "launched", "shared"]
    assert {file.name: file.from_site for file in meanwhile.copied} == {
        "own.txt": False,
        "failure.png": True,
        "failure.yml": True,
        **{f"{folder}{tag}-whole.csv": True for tag in tags for folder in ("", "sorted/")},
    }
    assert lost(meanwhile) == sorted(
        [
            "the download connected-huge.csv was lost: the sandbox has room for 1,024 MiB of files",
            *(f"the download {tag}-cut.csv was lost: it was refused, or broken off" for tag in tags),
        ]
    )
    assert lost(at_end) == ["the download connected-endless.csv was lost: it had not finished when the job ended"]


async def test_a_failed_download_is_made_up_for_only_by_the_same_file_or_by_the_jobs_word(tmp_path):
    lengths_when_mended, visited = {"same": 4000, "other": 3000, "cancelled": 3000}, []

    async def serve_twice(stream):
        """Each file is cut short until /mended has been visited. Chromium itself tries several times."""
        visited.append(name := (await stream.read()).split()[1].decode().rpartition("/")[2])
        head = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/"
        if name not in lengths_when_mended:
            links = " ".join(f"<a href={each}>{each}</a>" for each in lengths_when_mended)
            stream.write(f"{head}html\r\n\r\n{links}".encode())
            return
        declared, sent = [lengths_when_mended[name]] * 2 if "mended" in visited else (4000, 2000)
        head += f"csv\r\ncontent-length: {declared}\r\ncontent-disposition: attachment; filename={name}.csv"
        stream.write(f"{head}\r\n\r\n{'a' * sent}".encode())

    job = """
def run(page):
    for state in ("broken", "mended"):
        page.goto(f"http://app.test/{state}")
        for name in ("same", "other", "cancelled"):
            with page.expect_download() as started:
                page.get_by_text(name).click()
            assert bool(started.value.failure()) == (state == "broken")
            if (state, name) == ("broken", "cancelled"):
                started.value.cancel()
"""
    async with claimed(serve_twice) as sandbox:
        assert (await run(sandbox, job)).stderr == ""
        outputs = await get_files(sandbox, tmp_path)
    assert sorted(file.name for file in outputs.copied) == ["cancelled.csv", "other.csv", "same.csv"]
    assert lost(outputs) == ["the download other.csv was lost: it was refused, or broken off"]
