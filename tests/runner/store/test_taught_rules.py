import pytest

from browser_runner.errors import InputError
from browser_runner.sessions.vault import Vault
from browser_runner.store import taught_rules
from browser_runner.store.keys import Damaged
from browser_runner.store.taught_rules import WriteScope
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login
from tests.support.stores import on_disk

READ = {"match": "POST app.test/ledger/filter", "tier": "read"}
WRITE = {"match": "POST app.test/notes", "tier": "write"}
SCOPE = WriteScope("digest", "agent")


def sign_in(store, name="app", ttl=600):
    Vault(store).save(name, Login((Site.parse("app.test"),)), ttl=ttl)


def test_rules_are_numbered_once_and_forgotten_by_number(store):
    sign_in(store)
    assert [rule.number for rule in taught_rules.add(store, "app", [READ, WRITE, READ], "ann", SCOPE)] == [1, 2, 1]
    before = taught_rules.revision(store, "app")
    assert taught_rules.forget(store, "app", 2).table == WRITE
    assert taught_rules.revision(store, "app") not in (before, None)
    with pytest.raises(InputError, match="no rule 2"):
        taught_rules.forget(store, "app", 2)
    taught_rules.add(store, "app", [WRITE], "ann", SCOPE)
    assert [(rule.number, rule.scope) for rule in taught_rules.read(store, "app")] == [(1, None), (3, SCOPE)]
    assert taught_rules.forget_all(store, "app")
    assert taught_rules.read(store, "app") == []


def test_rules_outlive_an_expiry_and_need_a_session(store):
    with pytest.raises(InputError, match="no session"):
        taught_rules.add(store, "app", [READ], "ann")
    sign_in(store)
    taught_rules.add(store, "app", [READ], "ann")
    store.execute("DELETE FROM sessions")
    sign_in(store)
    assert [rule.table for rule in taught_rules.read(store, "app")] == [READ]


def test_a_write_belongs_to_one_policy_and_actor(sqlite_store):
    sign_in(sqlite_store)
    with pytest.raises(InputError, match="policy and actor"):
        taught_rules.add(sqlite_store, "app", [READ, WRITE], "ann")
    assert taught_rules.read(sqlite_store, "app") == []
    read, write = taught_rules.add(sqlite_store, "app", [READ, WRITE], "ann", SCOPE)
    scopes = [SCOPE, WriteScope("other", "agent"), WriteScope("digest", "other"), None]
    assert [write.applies_to(scope) for scope in scopes] == [True, False, False, False]
    assert all(map(read.applies_to, scopes))


def test_rules_are_sealed_to_their_session(sqlite_store, runner_home):
    sign_in(sqlite_store)
    taught_rules.add(sqlite_store, "app", [READ], "ann")
    assert b"ledger" not in on_disk(runner_home)
    sqlite_store.execute("UPDATE taught_rules SET session = 'bank'")
    with pytest.raises(Damaged):
        taught_rules.read(sqlite_store, "bank")
