import sqlite3
from contextlib import closing

import pytest

from browser_runner.errors import InputError
from browser_runner.sessions.grant.cookie_copy import CookieRow, copy_cookies

INSERT = "INSERT INTO cookies VALUES (?, ?, '/', ?, 1, 0)"


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "Cookies", autocommit=True)) as database:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("CREATE TABLE meta (key, value)")
        database.execute("CREATE TABLE cookies (host_key, name, path, has_expires, expires_utc, is_persistent)")
        database.executemany(INSERT, [("ours", "sid", 0), ("ours", "expired", 1), ("bank", "money", 0)])
        yield database


@pytest.fixture
def copy(tmp_path):
    (tmp_path / "copy").mkdir()
    return lambda: copy_cookies(tmp_path / "Cookies", tmp_path / "copy/Cookies", lambda domain: domain == "ours")


def test_rows_still_in_the_write_ahead_log_are_found(database, copy, tmp_path):
    database.execute("PRAGMA journal_mode = WAL")
    database.executemany(INSERT, [("ours", "recent", 0), ("bank", "recent", 0)])
    assert b"recent" not in (tmp_path / "Cookies").read_bytes()
    assert copy() == {CookieRow("ours", "sid", "/"): True, CookieRow("ours", "recent", "/"): True}
    [file] = (tmp_path / "copy").iterdir()
    assert b"bank" not in file.read_bytes()


def test_a_write_under_way_is_rolled_back_in_the_copy(database, copy, tmp_path):
    database.execute("PRAGMA cache_size = 1")
    database.execute("BEGIN")
    database.executemany(INSERT, [("ours", f"unfinished{number}", 0) for number in range(5000)])
    assert b"unfinished" in (tmp_path / "Cookies").read_bytes()
    assert copy() == {CookieRow("ours", "sid", "/"): True}


def test_an_unknown_table_is_not_copied(database, copy, tmp_path):
    database.execute("CREATE TABLE more_cookies (host_key)")
    with pytest.raises(InputError, match="more_cookies"):
        copy()
    assert not any((tmp_path / "copy").iterdir())
