import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from browser_runner.errors import RunnerError
from browser_runner.settings import Settings, load_settings
from browser_runner.store import schema, sqlite
from browser_runner.store.database import Store
from browser_runner.store.driver import StoreError


def count_up(store):
    with store.transaction("count"):
        store.execute("UPDATE meta SET value = ? WHERE name = 'count'", str(int(store.meta("count")) + 1))


@pytest.mark.threat("state-read")
def test_home_and_its_files_are_private(runner_home):
    runner_home.mkdir(mode=0o755)
    with Store.open(load_settings()):
        modes = {path.name: path.stat().st_mode & 0o777 for path in runner_home.iterdir()}
    assert runner_home.stat().st_mode & 0o777 == 0o700
    assert modes == dict.fromkeys(("state.db", "state.db-wal", "state.db-shm", "reserve"), 0o600)


def test_ten_first_starts_at_once_agree_on_tables_and_key(database, python, monkeypatch):
    monkeypatch.delenv("RUNNER_KEY")
    process = python("""
        import browser_runner.store.key_sources, keyring
        if load_settings().database_url:
            import browser_runner.store.postgres
        gate, opener = os.pipe()
        for _ in range(10):
            if os.fork() == 0:
                os.close(opener)
                os.read(gate, 1)
                os.write(1, f"{Store.open(load_settings()).keys.id}\\n".encode())
                os._exit(0)
    """)
    ids = process.stdout.read().split()
    assert len(ids) == 10
    assert len(set(ids)) == 1


def test_threads_and_forks_lose_no_update(store, python):
    store.execute("INSERT INTO meta VALUES ('count', '0')")
    forking = python("""
        store = Store.open(load_settings())
        os.fork(), os.fork()
        for _ in range(25):
            with store.transaction("count"):
                store.execute("UPDATE meta SET value = ? WHERE name = 'count'", str(int(store.meta("count")) + 1))
        store.close()
    """)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, [store] * 100))
    forking.stdout.read()
    assert store.meta("count") == "200"


def test_migrations_apply_wholly_or_not_at_all_and_a_newer_format_is_refused(store, monkeypatch):
    known = schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", [*known, ("CREATE TABLE later (a TEXT)", "NOT SQL")])
    with pytest.raises(StoreError):
        Store.open(store.settings)
    assert not store.has_table("later")
    monkeypatch.setattr(schema, "MIGRATIONS", [*known, ("CREATE TABLE later (a TEXT)",)])
    Store.open(store.settings).close()
    assert store.has_table("later")
    monkeypatch.setattr(schema, "MIGRATIONS", known)
    with pytest.raises(StoreError, match="Upgrade browser-runner"):
        Store.open(store.settings)


def test_a_damaged_file_is_a_plain_error_and_is_left_alone(runner, runner_home):
    runner_home.mkdir()
    (runner_home / "state.db").write_bytes(b"not a database" * 100)
    result = runner("ps").check(125)
    assert "state.db" in result.stderr
    assert "move it away" in result.stderr
    assert (runner_home / "state.db").read_bytes() == b"not a database" * 100


def test_a_locked_database_is_a_plain_error(monkeypatch):
    monkeypatch.setattr(sqlite, "TIMEOUT", 0.05)
    with Store.open(load_settings()) as store, closing(sqlite3.connect(store.location)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="Another process"):
            store.execute("INSERT INTO meta VALUES ('a', 'b')")
        other.rollback()
        store.execute("INSERT INTO meta VALUES ('a', 'b')")


def test_a_full_database_is_a_plain_error_and_keeps_the_old_value(sqlite_store):
    sqlite_store.execute("INSERT INTO meta VALUES ('a', 'old')")
    sqlite_store.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StoreError, match="Free some space"), sqlite_store.transaction("a"):
        sqlite_store.execute("UPDATE meta SET value = ? WHERE name = 'a'", "x" * 100_000)
    assert sqlite_store.meta("a") == "old"


def test_a_deleted_home_fails_closed(sqlite_store, runner_home):
    shutil.rmtree(runner_home)
    with pytest.raises(StoreError):
        sqlite_store.meta("schema")


def test_a_home_that_is_a_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RunnerError, match="not a folder"):
        Store.open(Settings(home=tmp_path / "file"))


@pytest.mark.parametrize("command", ["ps", "approvals", "session list"])
def test_quick_commands_import_nothing_heavy(runner, command):
    result = runner(*command.split(), env={"PYTHONPROFILEIMPORTTIME": 1, "RUNNER_RETENTION": "7d"}).check()
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.split(os.linesep)}
    assert "sqlite3" in imported
    assert not imported & {"pydantic", "asyncio", "psycopg", "keyring", "cryptography", "rich"}
