"""A disk that fills and a database that is locked, in the middle of a run."""

import json
import resource
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

from tests.support.cli import RUNNER
from tests.support.containers import assert_no_container, containers_of
from tests.support.ledger import assert_plain
from tests.support.waiting import wait_until


def stop_growth(pid, size):
    """Past this size the process's writes to any file fail, as on a full disk."""
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.threat("lost-login")
def test_a_full_disk_under_the_vault_and_the_database(ledger, runner, state_file):
    running = ledger.start(10)
    ledger.before_write = lambda number: number == 2 and stop_growth(running.pid, 0)
    result = running.wait().check(125)
    assert_plain(result.stderr)
    assert "has space" in result.stderr
    assert ledger.writes[1] in result.stderr
    assert len(ledger.writes) == 3
    assert_no_container(result.run_id)

    other = state_file(ledger.site, cookies={"sid": "a-value-that-is-never-saved"})
    importing = subprocess.run(
        [RUNNER, "session", "import", "work", other, "--site", ledger.site.name],
        preexec_fn=lambda: stop_growth(0, 0),
        capture_output=True,
        text=True,
    )
    assert importing.returncode == 125
    assert_plain(importing.stderr)
    ledger.assert_sound(result.events)
    assert runner("ps", "--json").json == []


@pytest.mark.threat("unlogged-request")
def test_a_full_disk_under_the_audit_file_alone(ledger, runner, tmp_path):
    padding = 64 << 20  # Longer than the database, so that the limit stops only this file.
    with (copy := tmp_path / "copy.jsonl").open("w") as file:
        file.write('{"run_id": "earlier"}'.ljust(padding - 1) + "\n")
    running = ledger.start(10, "--audit", copy)
    ledger.before_write = lambda number: number == 2 and stop_growth(running.pid, padding)
    result = running.wait().check(125)
    assert_plain(result.stderr)
    assert f"Cannot write the audit log {copy}" in result.stderr
    assert len(ledger.writes) == 3
    ledger.assert_sound(list(map(json.loads, copy.read_bytes()[padding:].split(b"\n")[:-1])))
    assert "intact" in runner("audit", "verify").check().stdout


@pytest.mark.threat("database-lost")
def test_a_short_lock_on_the_database_is_waited_out_and_a_long_one_ends_the_run(ledger, runner, runner_home):
    other = sqlite3.connect(runner_home / "state.db", 30, isolation_level=None, check_same_thread=False)
    with closing(other):

        def lock_for_a_moment(number):
            other.execute("BEGIN IMMEDIATE")
            threading.Timer(0.2, other.rollback).start()

        ledger.before_write = lock_for_a_moment
        waited = ledger.start(1).wait().check()
        assert waited.value == 1

        runner.patch("from browser_runner.store import sqlite; sqlite.TIMEOUT = 0.3")
        ledger.before_write = lambda number: number == 2 and other.execute("BEGIN IMMEDIATE")
        running = ledger.start(10)
        running.wait_for(lambda: len(ledger.writes) == 4, 120)
        wait_until(lambda: not containers_of(running.run_id), 120, interval=0.2)
        other.rollback()
        result = running.wait().check(125)
    assert_plain(result.stderr)
    assert "Another process is holding it" in result.stderr
    assert len(ledger.writes) == 4
    ledger.assert_sound(waited.events + result.events)
