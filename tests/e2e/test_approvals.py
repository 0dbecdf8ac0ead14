"""A person decides about a held request, from another process or at the terminal."""

import signal
import time

import pytest

from browser_runner.approvals.prompt import _SANE
from tests.support.clock import STARTS_ON_SIGUSR1
from tests.support.site import Response
from tests.support.waiting import wait_until

FORM = """<form method=post action=/pay enctype=multipart/form-data>
    <input name=amount value=250><input name=password value=hunter2hunter2><button>Cancel</button></form>"""


@pytest.fixture
def shop(site):
    s = site()
    s.route("/", FORM)
    s.route("/pay", "<h1>Paid</h1>")
    return s


def pays(shop, before=""):
    return f"""
        import threading, time
        def run(page):
            page.goto("{shop.url("/")}")
            {before}
            page.click("button")
            return page.inner_text("body")
    """


def waiting(runner):
    return wait_until(lambda: runner("approvals", "--json").json, 120, interval=0.2)


def test_the_jobs_time_stands_still_while_a_person_decides(runner, shop):
    options = ["--allow", shop, "--approvals", "queue", "--timeout", "7", "--task", "Pay rent", "--actor", "payer"]
    runner.patch(STARTS_ON_SIGUSR1)
    running = runner.start_job(pays(shop, "page.hover('button'); page.set_default_timeout(7000)"), *options)
    [question] = waiting(runner)
    running.signal(signal.SIGUSR1)
    assert (question["method"], question["url"]) == ("POST", shop.url("/pay"))
    assert (question["task"], question["actor"]) == ("Pay rent", "payer")
    assert "250" in str(question["fields"])
    assert "hunter2" not in str(question)
    time.sleep(7)
    assert shop.seen("/pay") == []
    runner("approve", question["id"]).check()
    result = running.wait().check()
    assert (result.value, len(shop.seen("/pay"))) == ("Paid", 1)
    decision, outcome = [event for event in result.events if event["resource"] == "/pay"]
    assert decision["human_approval"]["id"] == question["id"]
    assert (outcome["sent"], outcome["status"]) == (True, 200)


@pytest.mark.threat("abandoned-write")
def test_a_question_that_nobody_answers_is_a_refusal(run_job, shop):
    result = run_job(pays(shop), "--allow", shop, "--approvals", "queue", "--approval-timeout", "0.5").check(3)
    assert (result.denied, shop.seen("/pay")) == ([(shop.name, "question_expired")], [])


@pytest.mark.threat("forged-question")
def test_the_job_cannot_write_to_the_terminal_while_a_question_is_on_it(runner, shop):
    noise = "threading.Thread(target=lambda: [(print('\\x1b[2Jnoise'), time.sleep(.05)) for _ in range(999)], daemon=True).start()"  # noqa: E501
    running = runner.start_job(pays(shop, noise), "--allow", shop, terminal=True)
    running.wait_for(r"Approve\? \[y/N\] ")
    time.sleep(0.5)
    assert running.stdout.endswith("Approve? [y/N] ")
    running.send("n\n")
    result = running.wait().check(3)
    assert "noise" in result.stdout
    assert "\x1b" not in result.stdout.replace(_SANE, "")
    assert (result.denied, shop.seen("/pay")) == ([(shop.name, "person_denied")], [])


@pytest.mark.threat("after-stop")
def test_stopping_ends_held_requests_and_open_streams(runner, shop):
    def ticks():
        for _ in range(600):
            yield b"data: tick\n\n"
            time.sleep(0.1)

    shop.route("/events", lambda request: Response(ticks(), headers={"content-type": "text/event-stream"}))
    listen = "page.evaluate('''new Promise(end => new EventSource('/events').onmessage = () => end())''')"
    job = pays(shop, f"{listen}; page.evaluate('''fetch('/pay', {{method: 'POST'}})''')")
    running = runner.start_job(job, "--allow", shop, "--approvals", "queue")
    [question] = waiting(runner)
    runner("stop", "--all", "--wait", 100).check()
    assert set(running.wait().check(130).denied) == {(shop.name, "stopped")}
    assert runner("approve", question["id"]).exit_code != 0
    wait_until(lambda: shop.open_connections == 0)
    assert shop.seen("/pay") == []


@pytest.mark.threat("executable-out")
@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_an_executable_comes_out_only_with_approval(runner, tmp_path, answer):
    command = ["sh", "-c", "echo notes > out/notes.txt; cp /bin/true out/tool"]
    running = runner.start("run", "--out", "out", "--approvals", "queue", "--", *command)
    runner(answer, waiting(runner)[0]["id"]).check()
    running.wait().check(0 if answer == "approve" else 5)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"notes.txt", *["tool"] * (answer == "approve")}
