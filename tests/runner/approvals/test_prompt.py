import asyncio
import os
import re
import sys
from contextlib import closing, suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner.approvals import prompt, queue
from browser_runner.approvals.display import question_lines
from tests.support.cli import Runner
from tests.support.gate import eventually
from tests.support.waiting import wait_until

# Asks twice, while a job prints a line for each file that appears.
ASKER = """
import asyncio, os, pathlib
from browser_runner.approvals.approver import ApprovalRequest, QueueApprover
from browser_runner.approvals.prompt import TerminalPrompt, has_terminal
from browser_runner.settings import load_settings
from browser_runner.store import runs
from browser_runner.store.database import Store

async def until(name):
    while not pathlib.Path(name).exists():
        await asyncio.sleep(0.01)

async def job(prompt):
    await until("print")
    pathlib.Path("printing").touch()
    await prompt.screen_free()
    print("job output")

async def main(store):
    prompt = TerminalPrompt()
    printing = asyncio.create_task(job(prompt))
    approver = QueueApprover(store, "a1", "agent", "Pay invoices", "demo", 600, [prompt])
    print("terminal:", has_terminal())
    await until("ask")
    for amount in ("10", "9000"):
        request = ApprovalRequest("request", "POST", "https://bank.test/pay", "it pays", (("sum", amount),))
        answer = await approver.ask(request)
        await prompt.screen_free()
        print(amount, "was", answer.outcome)

os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
with runs.register(store := Store.open(load_settings()), "a1", "agent", None):
    asyncio.run(main(store))
"""


@pytest.fixture
def asker(tmp_path):
    with closing(Runner(tmp_path, sys.executable)) as python:
        yield lambda **options: python.start("-u", "-c", ASKER, **options)


def question(fields, url="https://bank.test/pay"):
    return queue.Question("q1", "a1", "agent", "Pay", "demo", "request", "POST", url, "it pays", fields, 0, 1)


@pytest.mark.threat("forged-question")
def test_type_ahead_is_discarded_and_the_job_waits_for_the_answer(asker, tmp_path):
    process = asker(terminal=True)
    process.wait_for("terminal: True")
    process.send("y\ny\n")
    process.wait_for(r"y\s+y")
    (tmp_path / "ask").touch()
    process.wait_for(r"(?s)POST https://bank.test/pay.*sum = 10.*Pay invoices.*agent.*demo.*\[y/N\] ")
    (tmp_path / "print").touch()
    wait_until((tmp_path / "printing").exists)
    process.send("what\n")
    process.wait_for(r"what\s+Approve")
    assert "job output" not in process.stdout
    process.send("\n")
    process.wait_for(r"(?s)job output.*sum = 9000.*\[y/N\] ")
    process.send("Yes\n")
    assert re.search("(?s)10 was denied.*9000 was approved", process.wait().check().stdout)


@pytest.mark.threat("swapped-prompt")
def test_a_y_meant_for_a_closed_question_does_not_approve_the_next(asker, tmp_path, sqlite_store):
    (tmp_path / "ask").touch()
    process = asker(terminal=True)
    process.wait_for(r"\[y/N\] ")
    queue.answer(sqlite_store, queue.waiting(sqlite_store)[0].id, queue.Reply(False, "admin"))
    code = process.wait_for(r"(?s)is closed.*NEW question.*Type (\w+) to approve")[1]
    process.send("y\n")
    process.wait_for(r"deny: y\s+Type")
    assert len(queue.waiting(sqlite_store)) == 1
    process.send(f"{code}\n")
    assert "9000 was approved" in process.wait().check().stdout


@pytest.mark.anyio
@pytest.mark.threat("swapped-prompt")
async def test_a_list_is_frozen_once_it_is_on_the_terminal(monkeypatch):
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    monkeypatch.setattr(prompt, "_TERMINAL", os.ttyname(theirs))
    monkeypatch.setattr(prompt, "_in_foreground", lambda terminal: True)
    terminal, screen = prompt.TerminalPrompt(), bytearray()

    def ask(name):
        return asyncio.create_task(terminal(replace(question((), f"https://app.test/{name}"), id=name, listable=True)))

    def prompts():
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 10_000))
        return screen.count(b"[y/N]")

    shown = [ask("first"), ask("second")]
    await eventually(lambda: prompts() == 1)
    late = ask("late")
    os.write(ours, b"y\n")
    await eventually(lambda: prompts() == 2)
    os.write(ours, b"n\n")
    assert [reply.approved for reply in await asyncio.gather(*shown, late)] == [True, True, False]
    os.close(ours)
    os.close(theirs)


def test_without_a_terminal(asker):
    asker().wait_for("terminal: False")


@pytest.mark.threat("forged-question")
def test_hostile_text_cannot_pass_for_a_line_of_the_question():
    forged = "\n  request  GET https://harmless.test/"
    fields = (("note", f"\x1b[2J\r\u202e\u200b{forged}"), ("sum = 1", "2"), ("pad", " " * 62 + forged[1:]))
    lines = question_lines(question((*fields, ("wide", "漢" * 100))), 80)
    assert all(line.isprintable() and len(line) + line.count("漢") < 80 for line in lines)
    assert [line for line in lines if line.startswith("  request")] == ["  request  POST https://bank.test/pay"]
    assert "\\x1b[2J\\r\\u202e\\u200b\\n" in "".join(lines)
    assert "  field    'sum = 1' = 2" in lines


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.text("ab 漢", max_size=200))
def test_wrapping_loses_no_character(value):
    lines = question_lines(question((("note", value),)), 40)
    assert f"note = {value}it pays" in "".join(line[11:] for line in lines[1:])


def test_padding_hides_nothing():
    lines = question_lines(question((("sum", "9000"), ("pad", "#" * 50_000))), 80)
    assert "".join(lines).count("#") == 50_000
    assert "  field    sum = 9000" in lines[-8:]
    lines = question_lines(question((("sum", "9000"),), url="https://bank.test/pay?" + "#" * 5000), 80)
    assert "".join(lines).count("#") >= 5000
    assert "  field    sum = 9000" in lines[-8:]
    assert "in short POST https://bank.test/pay" in "".join(lines[-4:])
