"""What runs do when their login has ended. The vault is real; the script's sandbox is played by a function."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from browser_runner.errors import SignInNeeded
from browser_runner.run.clock import Clock
from browser_runner.run.login import PlannedLogin
from browser_runner.run.report import Report
from browser_runner.run.signed_out import SignInWaiter
from browser_runner.sessions.manage import Sessions
from browser_runner.sessions.script import SignInScript
from browser_runner.sessions.vault import Vault
from browser_runner.store.ids import new_id
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.store import LoginEnded
from tests.support.gate import ScriptedPerson, eventually
from tests.support.stores import sqlite_store  # noqa: F401

pytestmark = pytest.mark.anyio

SCRIPT = SignInScript("sign_in.py", "def run(page): ...", ("/bin/true",), "https://app.example.com/")


def login(value):
    return Login((Site.parse("app.example.com"),), (Cookie("sid", value, "app.example.com", http_only=True),))


class FakeRun:
    def __init__(self, store, person):
        self.id, self.store, self.person, self.ending = new_id(), store, person, None
        self.plan = SimpleNamespace(actor="agent", login=PlannedLogin("work"))
        self.report, self.clock = Report(Policy()), Clock(10, lambda: None, lambda held: None)

    @property
    def is_stopped(self):
        return self.ending is not None

    def stop(self, why):
        self.ending = self.ending or str(why)

    async def meet_sign_out(self):
        """Returns why the run ended, or None if it goes on."""
        try:
            await self.waiter.wait(time.monotonic())
        except LoginEnded as error:
            self.stop(error)
        return self.ending


class World:
    def __init__(self, store, stack):
        self.store, self.vault, self._stack = store, Vault(store), stack
        self.attempts, self.script_works, self.probe_says = 0, True, None
        self.may_finish = asyncio.Event()
        self.may_finish.set()

    def save(self, script=None):
        self.vault.save("work", replace(login("old"), shield=frozenset({"key"})), ttl=9 * 3600, script=script)

    async def run(self, person=None):
        run = FakeRun(self.store, person)
        lease = await self._stack.enter_async_context(self.vault.lease("work", "agent", run.id))
        run.waiter = SignInWaiter(run, lease, self._probe, self.script)
        return run

    async def meet_sign_out(self):
        return await (await self.run()).meet_sign_out()

    def an_hour_passes(self):
        self.vault.change("work", lambda row: replace(row, info=replace(row.info, script_ran_at=time.time() - 3601)))

    async def script(self, *_):
        self.attempts += 1
        await self.may_finish.wait()
        if not self.script_works:
            raise SignInNeeded("the page still asks for a password")
        return login("new")

    async def _probe(self, url):
        return self.probe_says


@pytest.fixture
async def world(sqlite_store):  # noqa: F811
    async with AsyncExitStack() as stack:
        yield World(sqlite_store, stack)


async def test_requests_share_one_question_which_only_a_new_sign_in_settles(world):
    world.save()
    run = await world.run(person := ScriptedPerson())
    waiting = asyncio.gather(*(run.meet_sign_out() for _ in range(3)))
    await person.answer("approved")
    await eventually(lambda: len(person.asked) == 2)
    assert world.vault.info("work").signed_out_at
    world.save()
    assert await waiting == [None] * 3
    assert (len(person.asked), person.open, world.vault.info("work").signed_out_at) == (2, [], None)


async def test_a_no_or_nobody_ends_the_run_and_the_webhook_is_told_once(world, site):
    chat = site()
    world.store.settings = replace(world.store.settings, webhook=chat.direct_url("/hook"))
    world.save()
    alone, asked = await world.run(), await world.run(person := ScriptedPerson())
    endings = await asyncio.gather(alone.meet_sign_out(), asked.meet_sign_out(), person.answer("denied"))
    assert all("runner session login work" in ending for ending in endings[:2])
    await asyncio.gather(alone.waiter.aclose(), asked.waiter.aclose())
    [told] = [request.json["runner"] for request in chat.requests]
    assert (told["event"], told["session"], told["needs_a_person"]) == ("signed_out", "work", True)


@pytest.mark.threat("script-lockout")
async def test_one_sign_in_serves_all_runs_and_the_next_waits_an_hour(world):
    world.save(SCRIPT)
    before, runs = world.vault.info("work"), [await world.run() for _ in range(4)]
    assert await asyncio.gather(*(run.meet_sign_out() for run in runs)) == [None] * 4
    after, stored = world.vault.info("work"), world.vault.export("work")
    assert (world.attempts, stored.cookies[0].value, stored.shield) == (1, "new", {"key"})
    assert (after.expires_at, after.signed_out_at) == (before.expires_at, None)
    assert [problem["kind"] for problem in runs[3].report.as_json()] == ["signed_in_again"]

    assert "at most once an hour" in await world.meet_sign_out()
    world.an_hour_passes()
    assert (await world.meet_sign_out(), world.attempts) == (None, 2)


@pytest.mark.threat("script-lockout")
@pytest.mark.parametrize("how", ["the script fails", "the probe refuses its login"])
async def test_after_a_failure_only_a_person_can_try_again(world, how):
    world.save(SCRIPT)
    world.script_works, world.probe_says = how != "the script fails", False if "probe" in how else None
    assert "its script did not sign in" in await world.meet_sign_out()
    assert "its script failed" in world.vault.info("work").trouble(time.time())

    world.script_works, world.probe_says = True, None
    world.an_hour_passes()
    assert "only a person" in await world.meet_sign_out() and world.attempts == 1
    Sessions(world.store, "admin").sign_in_again("work", login("by hand"), 3600)
    assert (await world.meet_sign_out(), world.attempts) == (None, 2)


@pytest.mark.threat("script-lockout")
async def test_a_stop_uses_up_the_hour_and_a_crash_counts_as_a_failure(world):
    world.save(SCRIPT)
    world.may_finish.clear()
    run = await world.run()
    meeting = asyncio.create_task(run.meet_sign_out())
    await eventually(lambda: world.attempts)
    run.stop("stopped")
    await asyncio.gather(run.waiter.aclose(), meeting)
    assert "at most once an hour" in await world.meet_sign_out()

    world.an_hour_passes()
    async with world.vault.lease("work", "agent", "crashes") as lease:
        lease.begin_script()
    world.an_hour_passes()
    assert "only a person" in await world.meet_sign_out()
    assert (world.attempts, world.vault.info("work").script) == (1, "failed")


@pytest.mark.threat("script-tampering")
@pytest.mark.parametrize("meanwhile", ["revoked", "signed in by a person"])
async def test_the_script_does_not_undo_what_a_person_did_meanwhile(world, meanwhile):
    world.save(SCRIPT)
    world.may_finish.clear()
    meeting = asyncio.create_task(world.meet_sign_out())
    await eventually(lambda: world.attempts)
    world.vault.revoke("work") if meanwhile == "revoked" else world.save(SCRIPT)
    world.may_finish.set()
    if meanwhile == "revoked":
        assert "revoked" in await meeting and world.vault.list() == []
    else:
        assert (await meeting, world.vault.export("work").cookies[0].value) == (None, "old")


async def test_a_job_that_leaves_does_not_break_the_sign_in_off_and_does_not_end_well(world):
    world.save(SCRIPT)
    world.may_finish.clear()
    run = await world.run()
    meeting = asyncio.create_task(run.meet_sign_out())
    await eventually(lambda: world.attempts)
    meeting.cancel()
    closing = asyncio.create_task(run.waiter.aclose())
    await asyncio.sleep(0)
    world.may_finish.set()
    await closing
    assert "during the job" in run.ending and world.vault.export("work").cookies[0].value == "new"


@pytest.mark.parametrize(
    ("probe_says", "is_marked", "notes"), [(True, False, []), (None, True, ["marked_signed_out"]), (False, True, None)]
)
async def test_a_run_on_a_marked_session_asks_the_probe_first(world, probe_says, is_marked, notes):
    world.save()
    await world.meet_sign_out()
    world.probe_says, run = probe_says, await world.run()
    if notes is None:
        with pytest.raises(LoginEnded, match="signed session work out"):
            await run.waiter.settle_mark()
    else:
        await run.waiter.settle_mark()
        assert [problem["kind"] for problem in run.report.as_json()] == notes
    assert world.vault.info("work").as_json()["signed_out"] == is_marked
