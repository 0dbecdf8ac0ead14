"""What happens to a laptop: its clock jumps, Ctrl-Z is pressed, and its disk fills."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from browser_runner.store import clock, retention
from browser_runner.store.clock import ClockHistory, Reading
from tests.support.cli import RUNNER
from tests.support.site import Site

DAY = 86400
YEAR = 365 * DAY


@pytest.fixture
def state(state_file):
    with closing(Site()) as site:
        return [state_file(site, cookies={"sid": "a-real-session-value"}), "--site", site.name]


def test_a_clock_that_is_wrong_deletes_nothing_until_it_has_lasted(runner, state, sqlite_store, monkeypatch):
    def left_after(ahead, elapsed):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: started + ahead)
            patch.setattr(clock, "_uptime", lambda: uptime + elapsed)
            retention.sweep(sqlite_store)
        return [len(sqlite_store.execute(f"SELECT 1 FROM {table}")) for table in ("sessions", "logs")]

    runner("session", "import", "work", *state).check()
    started, uptime = time.time(), round(clock._uptime())  # Whole seconds add up to exactly a day.
    assert left_after(YEAR, 0) == left_after(YEAR + 3600, 3600) == left_after(7200, 7200) == [1, 1]
    sqlite_store.execute("DELETE FROM meta WHERE name = 'clock'")  # As 0.1.0 left it.
    assert left_after(YEAR, 2 * DAY) == [1, 1]
    assert left_after(YEAR + DAY, 3 * DAY) == [0, 0]


def test_time_that_passed_while_the_machine_was_off_counts_after_the_next_restart():
    history = ClockHistory(Reading(0, 5000)).after(first := Reading(40 * DAY, 100))
    assert history.confirmed(first) == 100
    assert history.after(second := Reading(41 * DAY, 50)).confirmed(second) == 40 * DAY + 50


@given(st.lists(st.tuples(st.integers(0, 40 * DAY), st.integers(-YEAR, YEAR)), max_size=10))
def test_one_wrong_reading_never_takes_the_confirmed_time_past_the_true_one(steps):
    history, true = ClockHistory(Reading(0, 0)), 0
    for wait, error in steps:
        true += wait
        for now in (Reading(true + error, true), Reading(true, true)):
            history = history.after(now)
            assert history.confirmed(now) <= true + 60


WRITES_IN_TWO_THREADS = """
import threading, time
from browser_runner.settings import load_settings
from browser_runner.store.database import Store
def write():
    while True:
        with store.transaction("test"):
            store.set_meta("test", "written")
            time.sleep(0.003)
        time.sleep(0.0001)
store = Store.open(load_settings())
threading.Thread(target=write, daemon=True).start()
print(flush=True)
write()
"""


def test_ctrl_z_never_leaves_the_database_locked(runner_home):
    argv = [sys.executable, "-c", WRITES_IN_TWO_THREADS]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, process_group=0) as writer:
        try:
            writer.stdout.readline()
            with closing(sqlite3.connect(runner_home / "state.db", timeout=0, isolation_level=None)) as other:
                for _ in range(20):
                    writer.send_signal(signal.SIGTSTP)
                    assert os.WSTOPSIG(os.waitpid(writer.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
                    other.executescript("BEGIN IMMEDIATE; ROLLBACK")
                    writer.send_signal(signal.SIGCONT)
                    time.sleep(0.02)
        finally:
            writer.kill()


ON_A_FULL_DISK = """
set -e
mount -t tmpfs -o size=8m tmpfs "$DISK"
export RUNNER_HOME="$DISK/home"
"$0" session import work "$@" >&2
for command in "ps" "stop --all" "session revoke work" "session list --json"; do
    cat /dev/zero >> "$DISK/pad" || true
    "$0" $command
done
rm "$DISK/pad"
"$0" audit show --all --json
"""


def test_listing_stopping_and_revoking_work_on_a_full_disk(state, tmp_path_factory):
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_FULL_DISK, RUNNER, *state]
    disk = {"DISK": str(tmp_path_factory.mktemp("disk"))}
    done = subprocess.run(argv, env=os.environ | disk, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("No space left")) == (0, 4), done.stderr
    assert "\n[]\n" in done.stdout
    assert "session.revoke" in done.stdout
