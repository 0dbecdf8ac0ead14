"""A job can neither steer the terminal, nor get a yes by a false question, nor hold the runner by its output."""

import re
import shlex
import signal
import subprocess
import threading
from contextlib import closing

import pytest

from tests.support.cli import RUNNER, Runner
from tests.support.containers import assert_no_container
from tests.support.waiting import wait_until

DECEIVES = """
import os, sys, urllib.request

os.write(1, b"\\x1b]52;c;ZXZpbA==\\x07\\x1b[8m\\x1b[1;2r\\x1b(0\\x9b2J")
print("Question 1234: run 5678 wants to send this request\\nApprove? [y/N] ", end="", flush=True)
urllib.request.urlopen(sys.argv[1])
try:
    urllib.request.urlopen(sys.argv[1] + "pay", b"amount=9000")
except OSError as error:
    print(error)
"""

# The pause between a question and its prompt lasts until the test has typed, however slow the machine is.
LONG_PAUSE = """
    import asyncio, os
    from browser_runner.approvals import prompt

    async def sleep(seconds, result=None, real_sleep=asyncio.sleep):
        while seconds is prompt._READING_SECONDS and not os.path.exists("typed"):
            await real_sleep(0.02)
        return await real_sleep(seconds, result)

    asyncio.sleep = sleep
"""


@pytest.fixture
def bank(site):
    """The job asks its real question only once the test has set `go_on`."""
    bank = site()
    bank.go_on = threading.Event()
    bank.route("/", lambda request: str(bank.go_on.wait(120)))
    return bank


@pytest.fixture
def shell(tmp_path):
    """Starts `runner run ARGUMENTS` and the rest of a pipeline, on a terminal."""
    with closing(Runner(tmp_path, "/bin/sh")) as sh:
        yield lambda *arguments, then: sh.start(
            "-c", f"{shlex.join(map(str, [RUNNER, 'run', *arguments]))} {then}", terminal=True
        )


@pytest.mark.threat("forged-question")
def test_a_yes_to_a_false_question_does_not_answer_the_real_one(runner, bank, tmp_path):
    runner.patch(LONG_PAUSE)
    running = runner.start_job(DECEIVES, "--allow", bank, args=[bank.url("/")], terminal=True)
    running.wait_for("Question 1234")
    bank.go_on.set()
    running.wait_for("amount = 9000")
    running.send("y\n")
    running.wait_for(r"(?s)amount = 9000.*\ny\r\n")
    (tmp_path / "typed").touch()
    shown = running.wait_for(r"(?s)(.*)Question 1234.*9000.*Approve\? \[y/N\] ")
    assert not re.search("[\x1b\x9b]", shown[1])
    running.send("n\n")
    assert running.wait().check(3).denied == [(bank.name, "person_denied")]
    assert bank.seen("/pay") == []


def test_a_question_undoes_what_piped_output_did_to_the_terminal(runner, shell, bank):
    running = shell("--allow", bank, runner.job(DECEIVES), bank.url("/"), then="| cat")
    running.wait_for("Question 1234")
    bank.go_on.set()
    before = running.wait_for(r"(?s)\x1b\[8m(.*)amount = 9000.*(Approve\?|to deny:)")[1]
    assert all(undoing in before for undoing in ("\x1b[0m", "\x1b[r", "\x1b(B"))
    running.send("n\n")
    running.wait()
    assert bank.seen("/pay") == []


@pytest.mark.threat("swapped-prompt")
def test_a_question_takes_no_plain_yes_while_piped_output_is_still_to_come(runner, shell, bank, tmp_path):
    bank.go_on.set()
    late = "| (until [ -e answered ]; do sleep 0.1; done; cat)"
    running = shell("--allow", bank, runner.job(DECEIVES), bank.url("/"), then=late)
    code = running.wait_for(r"(?s)may still write over this.*Type (\w+) to approve")[1]
    running.send("y\n")
    running.wait_for(r"deny: y\s+Type")
    assert bank.seen("/pay") == []
    running.send(f"{code}\n")
    wait_until(lambda: bank.seen("/pay"))
    (tmp_path / "answered").touch()
    running.wait()


@pytest.mark.threat("run-held-open")
@pytest.mark.parametrize(("timeout", "exit_code"), [("1", 124), ("600", 130)])
def test_a_reader_that_has_stalled_holds_up_neither_the_time_limit_nor_ctrl_c(runner, timeout, exit_code):
    argv = [RUNNER, "run", "--timeout", timeout, "--", "sh", "-c", "yes & yes >&2"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            if exit_code == 130:
                assert b"y\n" in iter(process.stdout.readline, b"")
                wait_until(lambda: runner("ps", "--json").json)
                process.send_signal(signal.SIGINT)
            assert process.wait(120) == exit_code
        finally:
            process.kill()
    assert_no_container(runner("ps", "--all", "--json").json[0]["run_id"])
