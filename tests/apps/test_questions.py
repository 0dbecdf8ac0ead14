"""How often real apps make the gate ask, for a person at a terminal who has taught it nothing beforehand."""

import asyncio
import re

import pytest

from tests.support.waiting import wait_until

PROMPT = r"Approve\? \[y/N\] |to approve, or n to deny: "

# Each task's steps, and a text that it must have read.
TASKS = {
    "prefect": (
        """
        page.goto(origin + "/runs")
        page.get_by_text("Page 1 of").scroll_into_view_if_needed()
        page.get_by_text("Failed", exact=True).wait_for()
        settle()
        """,
        "nightly-report",
    ),
    "superset": (
        """
        page.goto(origin + "/dashboard/list/")
        page.get_by_role("link", name="Sales").first.click()
        page.locator(".chart-container table").first.wait_for()
        """,
        "Total revenue",
    ),
    "roundcube": (
        """
        page.goto(origin + "/?_task=mail")
        page.locator("#messagelist tr.message").first.click()
        page.frame_locator("#messagecontframe").locator("#messagebody").wait_for()
        with page.expect_response("**/*_action=check-recent*"): page.click("a.refresh")
        page.wait_for_function("() => !rcmail.busy")
        page.fill("#mailsearchform", "Printer")
        with page.expect_response("**/*_action=search*"): page.press("#mailsearchform", "Enter")
        page.locator("#messagelist tr.message", has_text="Printer shows error").first.wait_for()
        """,
        "Printer shows error",
    ),
    "phpmyadmin": (
        """
        page.goto(origin + "/index.php")
        page.locator("#pma_navigation_tree").get_by_role("link", name="shop").click()
        page.locator("#page_content").get_by_role("link", name="customers").click()
        page.get_by_text("Customer 25").wait_for()
        settle()
        """,
        "Customer 25",
    ),
}


# Playwright's "networkidle" comes only once a page, so a job could end with a later request still held.
SETTLE = """
    waiting = set()
    page.on("request", lambda request: waiting.add(request))
    for end in ("requestfinished", "requestfailed"): page.on(end, lambda request: waiting.discard(request))
    settle = lambda: page.wait_for_timeout(500) or (waiting and settle())
"""


def job(app, steps):
    lines = [f'origin = "{app.origin}"', "page.set_default_timeout(30_000)", *(SETTLE + steps).split("\n")]
    return "def run(page):\n" + "".join(f"    {line.strip()}\n" for line in [*lines, 'return page.inner_text("body")'])


def teach_reads(running):
    """Answer each prompt as a person would who only reads. Returns how many there were."""
    answered = 0
    while True:
        wait_until(lambda: len(re.findall(PROMPT, running.stdout)) > answered or not running.running, 300)  # noqa: B023
        if not running.running:
            return answered
        answered, start = answered + 1, len(running.stdout)
        running.send("r\n")
        after = wait_until(lambda: re.search(r"Type `(\w* ?run)`|is closed|cannot|no shape", running.stdout[start:]))  # noqa: B023
        assert after[1] or after[0] == "is closed", running.stdout
        if after[1]:
            running.send(f"{after[1]}\n")


@pytest.mark.parametrize("name", TASKS)
def test_a_reading_task_takes_at_most_three_prompts(runner, request, name):
    app, (steps, expected) = request.getfixturevalue(name), TASKS[name]
    running = runner.start_job(job(app, steps), app.options, "--timeout", 400, terminal=True)
    prompts = teach_reads(running)
    result = running.wait()
    print(f"{name}: {prompts} prompts\n{result.stdout}")
    assert expected in result.check().stdout
    assert prompts <= 3
    assert not [event for event in result.requests if event["tier"] == "write"]


DASHBOARD = """
    page.goto(origin + "/dashboard")
    page.get_by_text("nightly-report").first.wait_for()
    page.get_by_text("no active work pools").wait_for()
    settle()
"""


def relay_to(port):
    async def copy(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.close()

    async def relay(reader, writer):
        from_app, to_app = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, to_app), copy(from_app, writer), return_exceptions=True)

    return relay


# Chromium sends a plain HTTP site only six requests at once, so there the gate gets the page's one burst in waves.
@pytest.mark.parametrize("tls", [True, False], ids=["https", "http"])
def test_prefects_dashboard_takes_at_most_three_prompts(runner, prefect, raw_site, state_file, ca_file, tls):
    front = raw_site(relay_to(prefect.port), tls=tls)
    state = state_file(front, local_storage=prefect.log_in(None))
    options = ["--allow", front, "--state", state, "--ca-file", ca_file, "--timeout", 400]
    running = runner.start_job(job(front, DASHBOARD), options, terminal=True)
    prompts = teach_reads(running)
    result = running.wait()
    print(f"{front.scheme}: {prompts} prompts")
    assert "Task Runs" in result.check().stdout
    assert prompts <= 3


CLICKS = """
    page.goto(origin)
    page.get_by_role("button", name="Delete all stock").click(timeout=TIMEOUT)
    page.get_by_text("Deleted").wait_for()
"""


def test_streamlits_messages_are_never_passed_or_dropped_in_silence(runner, streamlit):
    notes, allowed = streamlit.data / "notes.txt", ["--allow", streamlit]
    reading = ["--read", f"WS {streamlit}/_stcore/stream"]
    hung = runner.run_job(job(streamlit, CLICKS.replace("TIMEOUT", "10_000")), allowed, reading)
    assert "a message was dropped" in hung.stderr and not notes.exists()

    running = runner.start_job(job(streamlit, CLICKS.replace("TIMEOUT", "120_000")), allowed, terminal=True)
    running.wait_for(PROMPT, 120)
    assert "every later message" in re.sub(r"\s*\n\s*\| ", " ", running.stdout)
    running.send("y\n")
    result = running.wait().check()
    print(hung.stderr, result.stdout)
    assert "DELETED" in notes.read_text() and "passed unjudged" in result.stdout
    [closed] = [event for event in result.events if event["action"] == "websocket.close"]
    assert closed["messages"]["unjudged"] >= 2
