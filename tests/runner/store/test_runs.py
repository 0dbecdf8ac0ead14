import os
import signal
from dataclasses import replace

import pytest

from browser_runner.audit.log import open_log, record
from browser_runner.audit.reading import log_ids
from browser_runner.audit.verify import verify_stored
from browser_runner.errors import InputError
from browser_runner.store import records, retention, runs
from browser_runner.store.database import Store
from browser_runner_proxy.interfaces import Event
from tests.support.stores import on_disk

RUN = """
    with runs.register(Store.open(load_settings()), "abc123", "agent", "gitea", "Label\\x1b[2J") as run:
        print("registered")
        asyncio.run(run.wait_for_stop())
        run.finish("stopped")
"""
DAY = 86400


def later(store, monkeypatch, days, **settings):
    monkeypatch.setattr(retention, "confirmed_time", lambda store: store.now())
    other = Store.open(replace(store.settings, **settings))
    monkeypatch.setattr(other, "now", lambda: store.now() + days * DAY)
    return other


def test_ps_and_stop(store, python, runner):
    python(RUN).stdout.readline()
    [listed] = runner("ps", "--json").check().json
    assert (listed["run_id"], listed["actor"], listed["session"]) == ("abc123", "agent", "gitea")
    assert runner("stop", "ABC", "--wait", 60, env={"RUNNER_MEMORY": "a typo"}).check().stdout == "Stopped abc123.\n"
    assert runs.live(store) == []
    assert runs.find(store, "abc123").outcome == "stopped"


def test_stop_says_when_a_run_has_not_ended(sqlite_store, python, runner):
    process = python(RUN)
    process.stdout.readline()
    assert "Label\\x1b[2J" in runner("ps").check().stdout
    process.send_signal(signal.SIGSTOP)
    assert f"process {process.pid}" in runner("stop", "--all", "--wait", "0.1").check(125).stderr
    process.send_signal(signal.SIGCONT)
    assert process.wait(60) == 0


def test_a_killed_run_drops_out_even_before_it_is_reaped(sqlite_store, python):
    process = python(RUN)
    process.stdout.readline()
    assert runs.live(sqlite_store)
    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert not runs.live(sqlite_store)


def test_a_run_on_another_machine_is_live_while_it_heartbeats(store, monkeypatch):
    with runs.register(store, "a1", "agent", None) as run:
        store.execute("UPDATE runs SET pid_space = 'elsewhere'")
        future = store.now() + runs.SILENCE_MEANS_DEAD + 1
        monkeypatch.setattr(store, "now", lambda: future)
        assert runs.live(store) == []
        assert not run.stop_requested()
        assert len(runs.live(store)) == 1


def test_prefixes(store):
    with runs.register(store, "ab1", "a\0\udcff", None), runs.register(store, "ab2", "agent", None):
        assert runs.find(store, "ab2").actor == "agent"
        for prefix, message in [("ab", "More than one"), ("", "no run"), ("%1", "no run"), ("\udcff", "no run")]:
            with pytest.raises(InputError, match=message):
                runs.find(store, prefix)


def test_records_are_sealed(sqlite_store, runner_home):
    with runs.register(sqlite_store, "a1", "agent", None):
        numbers = [records.add(sqlite_store, "a1", kind, "private text") for kind in ("undo", "spec", "undo")]
    records.replace(sqlite_store, "a1", "undo", numbers[0], {"done": True})
    assert records.read(sqlite_store, "a1", "undo") == [(1, {"done": True}), (3, "private text")]
    assert b"private text" not in on_disk(runner_home)


def test_retention_removes_all_of_an_old_run_and_nothing_of_a_young_one(store, monkeypatch):
    monkeypatch.setattr(retention, "_BATCH", 4)
    with runs.register(store, "a1", "agent", None), open_log(store, "a1", "agent", None) as log:
        records.add(store, "a1", "undo", {})
        (folder := retention.output_folder(store, "a1")).joinpath("page.png").touch()
        for _ in range(10):
            log.write(Event("app.test", "read", "/"))
    record(store, "admin", Event("app.test", "session.export", ""))
    with later(store, monkeypatch, 29) as soon:
        retention.sweep(soon)
    assert folder.exists()
    assert [finding.state for finding in verify_stored(store)] == ["intact", "intact"]
    with later(store, monkeypatch, 31) as late:
        while log_ids(store):
            assert "altered" not in [finding.state for finding in verify_stored(store)]
            retention.sweep(late, seconds=0)
    assert not folder.exists()
    assert not any(store.execute(f"SELECT 1 FROM {table}") for table in ("runs", "run_records", "events"))


def test_a_bare_shell_does_not_cut_a_longer_retention_short(sqlite_store, monkeypatch, runner_home):
    with later(sqlite_store, monkeypatch, 0, retention=365 * DAY) as service:
        record(service, "admin", Event("old.test", "session.export", ""))
    with later(sqlite_store, monkeypatch, 60) as shell:
        retention.sweep(shell)
    assert b"old.test" in on_disk(runner_home)
    with later(sqlite_store, monkeypatch, 60, retention=50 * DAY) as told:
        retention.sweep(told)
    assert b"old.test" not in on_disk(runner_home)


def test_retention_spares_a_live_run(sqlite_store, monkeypatch):
    with runs.register(sqlite_store, "a1", "agent", None), open_log(sqlite_store, "a1", "agent", None):
        with later(sqlite_store, monkeypatch, 0.001, retention=1) as impatient:
            retention.sweep(impatient)
        assert log_ids(sqlite_store) == ["a1"]
