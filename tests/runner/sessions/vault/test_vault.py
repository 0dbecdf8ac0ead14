import asyncio
import os
import random
import signal
import time
from dataclasses import replace

import pytest

from browser_runner.errors import InputError, SignInNeeded
from browser_runner.sessions.vault import Vault
from browser_runner.store import leases
from browser_runner.store.database import Store
from browser_runner.store.keys import KeyUnavailable, new_key
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import Login, OriginStorage
from browser_runner_proxy.secrets.oauth.grants import COOKIE_GRANT, Grant, grants_in
from browser_runner_proxy.secrets.store import LoginEnded
from browser_runner_proxy.secrets.values.classify import values_of
from tests.support.gate import eventually
from tests.support.stores import on_disk

pytestmark = pytest.mark.anyio

APP, WIKI = Site.parse("app.test"), Site.parse("wiki.test")
OTHER_PROCESS = """
    from dataclasses import replace
    from browser_runner.sessions.vault import Vault
    from browser_runner.sessions.vault_lease import lease
    vault = Vault(Store.open(load_settings()))
"""


def login(value="first-real-value"):
    return Login((APP, WIKI), (Cookie("sid", value, "app.test"), Cookie("wid", "wiki-value", "wiki.test")))


def values(login):
    return {cookie.name: cookie.value for cookie in login.cookies}


def set_cookie(held, seen, name, value):
    held.update(lambda snapshot: snapshot.with_cookies([Cookie(name, value, "app.test")], seen, time.time()))


@pytest.fixture
def vault(store):
    vault = Vault(store)
    vault.save("app", login(), ttl=3600, account="demo")
    return vault


def test_save_list_export(vault):
    [info] = vault.list()
    assert (info.name, info.sites, info.account) == ("app", ("app.test", "wiki.test"), "demo")
    assert "value" not in str(info.as_json())
    assert vault.sites("app") == (APP, WIKI)
    assert vault.export("app") == login()
    with pytest.raises(SignInNeeded, match="no session 'other'"):
        vault.export("other")
    for name in ("", "../x", "a b", "-x", "a\n", "a" * 101):
        with pytest.raises(InputError, match="cannot name a session"):
            vault.save(name, login(), ttl=3600)


@pytest.mark.threat("state-read")
@pytest.mark.parametrize("ending", ["expiry", "revocation", "site", "sign-in"])
def test_values_are_sealed_and_what_ends_leaves_the_disk(sqlite_store, runner_home, ending):
    vault = Vault(sqlite_store)
    vault.save("app", login(), ttl=3600)
    [(sealed,)] = sqlite_store.execute("SELECT sealed FROM sessions")
    assert b"first-real-value" not in on_disk(runner_home)
    assert sealed[:40] in on_disk(runner_home)
    match ending:
        case "expiry":
            sqlite_store.execute("UPDATE sessions SET expires_at = 1")
            Store.open(sqlite_store.settings).close()
        case "revocation":
            vault.revoke("app")
        case "site":
            vault.revoke("app", [APP])
        case "sign-in":
            vault.save("app", login("second"), ttl=3600)
    assert sealed[:40] not in on_disk(runner_home)


@pytest.mark.threat("session-tamper")
@pytest.mark.parametrize(
    "change",
    [
        "sealed = (SELECT sealed FROM sessions WHERE name = 'other')",
        """facts = replace(facts, '"shared": false', '"shared": true')""",
        "facts = replace(facts, 'wiki.test', 'evil.test')",
        "facts = 'x'",
    ],
)
def test_an_altered_record_is_refused_left_alone_and_can_be_revoked(sqlite_store, change):
    vault = Vault(sqlite_store)
    for name in ("app", "other"):
        vault.save(name, login(), ttl=3600)
    sqlite_store.execute(f"UPDATE sessions SET {change} WHERE name = 'app'")
    before = sqlite_store.execute("SELECT * FROM sessions")
    with pytest.raises(SignInNeeded, match="damaged"):
        vault.export("app")
    assert sqlite_store.execute("SELECT * FROM sessions") == before
    vault.revoke("app")
    assert [info.name for info in vault.list()] == ["other"]


async def test_a_wrong_key_overwrites_nothing_and_can_still_revoke(store, vault):
    with Store.open(replace(store.settings, key=new_key())) as other:
        keyless = Vault(other)
        with pytest.raises(KeyUnavailable):
            keyless.save("app", login("second"), ttl=3600)
        assert vault.export("app") == login()
        keyless.revoke("app", [WIKI])
        assert keyless.list()[0].sites == ("app.test",)
        assert values(vault.export("app")) == {"sid": "first-real-value"}
        async with vault.lease("app", "agent", "a1") as held:
            assert held.read().login.sites == (APP,)
        assert store.execute("SELECT revoked_sites FROM sessions") == [("",)]
        assert keyless.revoke_all() == ["app"]
    assert vault.list() == []


async def test_what_ends_an_open_run(store, vault, monkeypatch):
    def revoke_and_sign_in():
        vault.revoke("app")
        vault.save("app", login(), ttl=3600)

    endings = [
        lambda: vault.revoke("app", [WIKI]),
        lambda: vault.revoke("app", [WIKI, APP]),
        vault.revoke_all,
        revoke_and_sign_in,
        lambda: vault.save("app", login(), ttl=3600, granted=True),
        lambda: monkeypatch.setattr(store, "now", lambda: time.time() + 3601),
    ]
    for end in endings:
        vault.save("app", login(), ttl=3600)
        async with vault.lease("app", "agent", "a1") as held:
            seen = held.read().version
            end()
            before = store.execute("SELECT * FROM sessions")
            with pytest.raises(LoginEnded, match=r"revoked|expired"):
                set_cookie(held, seen, "sid", "late")
            with pytest.raises(LoginEnded):
                held.check()
            assert store.execute("SELECT * FROM sessions") == before


@pytest.mark.parametrize(("issuer", "kept"), [("app.test", [COOKIE_GRANT]), ("wiki.test", [])])
async def test_revoking_a_site_deletes_its_oauth_tokens(sqlite_store, issuer, kept):
    vault = Vault(sqlite_store)
    token = "5f1e0c9d8b7a6f5e4d3c2b1a0f9e8d7c"
    origins = (OriginStorage(parse_url("https://wiki.test")[0], {"refresh_token": token}),)
    grants = grants_in(values_of(replace(login(), cookies=(), origins=origins)))
    assert grants
    grants[COOKIE_GRANT] = Grant({"access": "another"})
    vault.save("app", replace(login(), origins=origins, token_endpoint=f"https://{issuer}/token"), ttl=3600)
    async with vault.lease("app", "agent", "a1") as held:
        held.update(lambda snapshot: replace(snapshot, grants=grants))
    vault.revoke("app", [WIKI])
    async with vault.lease("app", "agent", "a2") as held:
        assert list(held.read().grants) == kept
        assert token.encode() not in held.read().to_bytes()


def test_revoking_a_site_that_it_lacks_changes_nothing(vault):
    with pytest.raises(InputError, match=r"It has: app\.test, wiki\.test"):
        vault.revoke("app", [APP, Site.parse("typo.test")])
    assert vault.export("app") == login()


async def test_a_slow_run_overwrites_neither_a_newer_value_nor_a_newer_sign_in(vault):
    async with vault.lease("app", "agent", "a1") as slow, vault.lease("app", "agent", "a2") as fast:
        old = slow.read()
        assert slow.read() is old
        set_cookie(fast, fast.read().version, "sid", "rotated")
        set_cookie(slow, old.version, "sid", "stale")
        set_cookie(slow, old.version, "theme", "dark")
        assert values(fast.read().login) == {"sid": "rotated", "wid": "wiki-value", "theme": "dark"}
        seen = slow.read().version
        vault.save("app", login("signed-in-again"), ttl=3600)
        set_cookie(slow, seen, "sid", "signed-out")
        assert slow.read().login == login("signed-in-again")


async def test_a_session_is_its_first_actors_unless_shared(vault):
    async with vault.lease("app", "agent", "a1"):
        vault.save("app", login(), ttl=3600)
    with pytest.raises(InputError, match="belongs to the actor 'agent'"):
        await vault.lease("app", "admin", "a2").__aenter__()
    vault.save("app", login(), ttl=3600, shared=True)
    async with vault.lease("app", "admin", "a2") as one, vault.lease("app", "agent", "a3") as two:
        assert one.read() == two.read()


async def test_exclusive_runs_take_turns_and_a_lapsed_lease_ends_its_run(store, vault, monkeypatch):
    vault.save("app", login(), ttl=3600, exclusive=True)
    ahead = []
    second = vault.lease("app", "agent", "a2", ahead.append)
    async with vault.lease("app", "agent", "a1") as first:
        entering = asyncio.create_task(second.__aenter__())
        await eventually(lambda: ahead)
        assert (entering.done(), ahead) == (False, ["a1"])
        monkeypatch.setattr(store, "now", lambda: time.time() + leases.LIFETIME + 1)
        await entering
        with pytest.raises(LoginEnded, match="took over"):
            first.check()
    assert store.execute("SELECT holder FROM leases") == [("a2",)]
    await second.__aexit__(None, None, None)
    assert store.execute("SELECT holder FROM leases") == []


def test_the_refresh_lock_and_updates_hold_across_processes(vault, python):
    process = python(f"""{OTHER_PROCESS}
    async def count(held):
        for _ in range(5):
            async with held.refresh_lock():
                now = held.read().login.user_agent or ""
                await asyncio.sleep(0.002)
                held.update(lambda old: old.advanced(replace(old.login, user_agent=now + "x")))
            held.update(lambda old: old.advanced(replace(old.login, start_url=(old.login.start_url or "") + "y")))
    async def main():
        async with vault.lease("app", "agent", str(os.getpid())) as held:
            await asyncio.gather(count(held), count(held))
    os.fork(), os.fork()
    asyncio.run(main())
    """)
    process.stdout.read()
    assert (vault.export("app").user_agent, vault.export("app").start_url) == ("x" * 40, "y" * 40)


async def test_a_killed_holder_frees_its_locks_at_once(sqlite_store, python, monkeypatch):
    now = time.time()
    monkeypatch.setattr(sqlite_store, "now", lambda: now)  # No lease lapses.
    vault = Vault(sqlite_store)
    vault.save("app", login(), ttl=3600, exclusive=True)
    process = python(f"""{OTHER_PROCESS}
    async def main():
        async with vault.lease("app", "agent", "a1") as held, held.refresh_lock():
            print("holding")
            await asyncio.Future()
    asyncio.run(main())
    """)
    process.stdout.readline()
    async with (
        asyncio.timeout(60),
        vault.lease("app", "agent", "a2", lambda _: process.kill()) as held,
        held.refresh_lock(),
    ):
        assert process.wait() == -signal.SIGKILL


@pytest.mark.threat("lost-login")
def test_kill_during_a_save_leaves_the_old_login_or_the_new(vault, python):
    def large(letter):
        return Login((APP,), tuple(Cookie(f"c{number}", letter * 4000, "app.test") for number in range(50)))

    for letter in "ab":
        vault.save(letter, large(letter), ttl=3600)
    vault.save("app", large("a"), ttl=3600)
    savers = python(f"""{OTHER_PROCESS}
    logins, parent = [vault.export("a"), vault.export("b")], os.getpid()
    for _ in sys.stdin:
        if os.fork() == 0:
            vault.save("app", logins[0], ttl=3600)
            print(os.getpid())
            while os.getppid() == parent:
                logins.reverse()
                vault.save("app", logins[0], ttl=3600)
            os._exit(0)
        os.wait()
        print("dead")
    """)
    delays = random.Random(1)
    for _ in range(12):
        print(file=savers.stdin, flush=True)
        saver = int(savers.stdout.readline())
        time.sleep(delays.uniform(0, 0.02))
        os.kill(saver, signal.SIGKILL)
        savers.stdout.readline()
        assert vault.export("app") in (large("a"), large("b"))
