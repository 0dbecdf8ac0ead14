from dataclasses import replace

import pytest

from browser_runner.audit.log import open_log
from browser_runner.errors import InputError
from browser_runner.sessions.vault import Vault
from browser_runner.settings import load_settings
from browser_runner.store import postgres, records, runs
from browser_runner.store.database import Store
from browser_runner.store.driver import StoreError
from browser_runner.web.tokens import Role, find_token, rotate
from browser_runner_proxy.interfaces import Event
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.store import LoginEnded
from tests.support.postgres import PASSWORD, shared_server

LOGIN = Login((Site.parse("app.test"),), user_agent="kept")


@pytest.mark.threat("database-lost")
@pytest.mark.anyio
async def test_a_frozen_server_fails_closed_and_the_store_recovers(monkeypatch):
    server = shared_server()
    with Store.open(replace(load_settings(), database_url=server.new_database())) as store:
        Vault(store).save("app", LOGIN, ttl=3600)
        with runs.register(store, "a1", "agent", "app") as run, open_log(store, "a1", "agent", "app") as log:
            async with Vault(store).lease("app", "agent", "a1") as login:
                server.freeze()
                monkeypatch.setattr(postgres, "TIMEOUT", 1)
                try:
                    with pytest.raises(StoreError) as failure:
                        log.write(Event("app.test", "read", "/"))
                    with pytest.raises(LoginEnded):
                        login.check()
                    with pytest.raises(StoreError):
                        run.stop_requested()
                finally:
                    monkeypatch.setattr(postgres, "TIMEOUT", 60)
                    server.thaw()
        assert PASSWORD not in str(failure.value)
        monkeypatch.setattr(store._driver, "_loss", (0, ""))
        assert Vault(store).export("app") == LOGIN


@pytest.mark.parametrize(
    "url",
    [
        f"mysql://runner:{PASSWORD}@127.0.0.1/state",
        f"postgresql://runner:a@{PASSWORD}@127.0.0.1/state",
        f"postgresql://runner:a/{PASSWORD}@127.0.0.1/state",
        f"postgresql://runner:%zz{PASSWORD}@127.0.0.1/state",
    ],
)
def test_a_bad_url_is_refused_without_quoting_the_password(url):
    with pytest.raises(InputError, match="percent-encoded") as failure:
        postgres.PostgresDriver(url)
    assert PASSWORD not in str(failure.value)


def test_a_missing_database_is_a_plain_error():
    with pytest.raises(StoreError, match='"absent" does not exist') as failure:
        Store.open(replace(load_settings(), database_url=shared_server().url("absent")))
    assert PASSWORD not in str(failure.value)


def test_copying_sqlite_state(sqlite_store, runner):
    url = shared_server().new_database()
    Vault(sqlite_store).save("app", LOGIN, ttl=3600)
    rotate(sqlite_store)
    with runs.register(sqlite_store, "a1", "agent", "app"), open_log(sqlite_store, "a1", "agent", "app") as log:
        records.add(sqlite_store, "a1", "undo", {"id": 7})
        for number in range(1200):
            log.write(Event("app.test", "read", f"/{number}"))
        assert "Runs are live" in runner("database", "copy", env={"RUNNER_DATABASE_URL": url}).check(2).stderr
    assert "audit events 1202" in runner("database", "copy", env={"RUNNER_DATABASE_URL": url}).check().stdout
    assert "already holds" in runner("database", "copy", env={"RUNNER_DATABASE_URL": url}).check(2).stderr
    assert "1,202 events" in runner("audit", "verify", env={"RUNNER_DATABASE_URL": url}).check().stdout
    with Store.open(replace(sqlite_store.settings, database_url=url)) as copy:
        assert Vault(copy).export("app") == LOGIN
        assert find_token(copy, Role.APPROVER) == find_token(sqlite_store, Role.APPROVER)
        assert records.read(copy, "a1", "undo") == [(1, {"id": 7})]
