"""Loading a policy's start page in a waiting sandbox, so that a job finds the app's files loaded and compiled.

That is a run of its own, with its own audit log. Afterwards the browser is as it was, but for its caches.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from browser_runner.errors import RunnerError
from browser_runner.run.cdp import open_devtools
from browser_runner.run.head_start import Connections
from browser_runner.run.pending import PendingSandbox
from browser_runner.run.plan import Caller, Plan, make_plan
from browser_runner.run.start import start_run
from browser_runner.run.view.devtools import Devtools
from browser_runner.sandbox.sandbox import Sandbox, SandboxLost
from browser_runner.service.policies import OfferedPolicy
from browser_runner.sessions.addresses import start_url
from browser_runner.sessions.vault import Vault
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id
from browser_runner.terminal import say
from browser_runner_proxy.gate.flow import Flow
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.transport.streams import first_of

_TIME_TO_LOAD = 20.0
_TIME_TO_RESET = 20.0
_QUIET = 1.0
_LOOK_AGAIN = 0.02


async def load_start_page(
    offer: OfferedPolicy, store: Store, pending: PendingSandbox, is_needed: asyncio.Event
) -> Connections | None:
    """Load the page, until it is quiet or the sandbox is needed, and return its connections for the job's run.

    Raises SandboxLost if the browser cannot be reset.
    """
    assert pending.opened
    connections = None
    try:
        plan, url = await asyncio.to_thread(_plan, offer, store)
    except RunnerError as error:
        say(f"runner: policy {offer.name} is not preloaded: {error}")
        return None
    origins: set[str] = set()
    last_request = time.monotonic()

    def note(flow: Flow) -> None:
        nonlocal last_request
        origins.add(str(flow.request.http.origin))
        last_request = time.monotonic()

    async def load(devtools: Devtools) -> None:
        # The job's tab keeps no history and no sessionStorage. A tab that it opens shares its process, and so leaves
        # the app's compiled scripts and parsed styles there.
        await _evaluate(devtools, own, "void (open().opener = null)")
        while not (opened := await _tabs(devtools) - {own}):
            await asyncio.sleep(_LOOK_AGAIN)
        await devtools.call("Page.navigate", await _attach(devtools, opened.pop()), url=url)
        while time.monotonic() - last_request < _QUIET:
            await asyncio.sleep(_QUIET / 4)

    async def give_up() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(is_needed.wait(), _TIME_TO_LOAD)

    async with _connected(pending.opened) as devtools:
        [own] = await _tabs(devtools)
        async with start_run(plan, store, pending=replace(pending, run_id=new_id())) as run:
            await run.open()
            origins |= {stored["origin"] for stored in run.injectors.storage_state()["origins"]}
            run.watch_requests(note)
            await first_of(load(devtools), give_up())
            connections = run.connections.keep()
        if run.result.problem:
            say(f"runner: policy {offer.name} is not preloaded: {run.result.problem}")
        try:
            await asyncio.wait_for(_reset(devtools, own, origins), _TIME_TO_RESET)
        except TimeoutError:
            raise SandboxLost("The browser did not answer after it had loaded the start page.") from None
    pending.opened.set_deadline(None)
    return connections


def _plan(offer: OfferedPolicy, store: Store) -> tuple[Plan, str]:
    spec = replace(
        offer.spec, approvals="deny", save_storage=False, record=False, task=f"Preload: {offer.name}", timeout=60.0
    )
    plan = make_plan(spec, store, caller=Caller.PROGRAM, draft=offer.draft)
    named = tuple(site for site in plan.policy.allow if not site.is_everything)
    login = Vault(store).export(plan.login.session) if plan.login.session else Login(named)
    if not login.sites:
        raise RunnerError("it names no site.")
    if any(origin.session_storage for origin in login.origins):
        raise RunnerError("its login has sessionStorage, which a tab is given only once.")
    # With a granted login every write asks, whatever the rules say, and there is nobody to ask.
    reads_only = replace(
        plan, logins=tuple(replace(each, granted=True) for each in plan.logins), policy=replace(plan.policy, tunnel=())
    )
    return reads_only, start_url(login)


async def _reset(devtools: Devtools, own_tab: str, origins: set[str]) -> None:
    """Close the page, and delete the cookies and the storage, whose stand-ins were that run's."""
    await _close_tabs(devtools, but=own_tab)
    tab = await _attach(devtools, (await devtools.call("Target.createTarget", url="about:blank")).get("targetId"))
    for origin in origins:
        await devtools.call("Storage.clearDataForOrigin", tab, origin=origin, storageTypes="all")
    await devtools.call("Network.clearBrowserCookies", tab)
    await _close_tabs(devtools, but=own_tab)
    if await _evaluate(devtools, own_tab, "location.href") != "about:blank":
        raise SandboxLost("The start page took the job's tab down with it.")


@asynccontextmanager
async def _connected(sandbox: Sandbox) -> AsyncIterator[Devtools]:
    async with open_devtools(sandbox) as channel:
        devtools = Devtools(channel)
        listening = asyncio.create_task(devtools.listen())
        try:
            yield devtools
        finally:
            listening.cancel()


async def _tabs(devtools: Devtools) -> set[str]:
    targets = (await devtools.call("Target.getTargets")).get("targetInfos", ())
    return {target["targetId"] for target in targets if target["type"] == "page"}


async def _attach(devtools: Devtools, tab: object) -> str:
    return str((await devtools.call("Target.attachToTarget", targetId=tab, flatten=True)).get("sessionId"))


async def _evaluate(devtools: Devtools, tab: str, script: str) -> object:
    reply = await devtools.call("Runtime.evaluate", await _attach(devtools, tab), expression=script)
    return reply.get("result", {}).get("value")


async def _close_tabs(devtools: Devtools, but: str) -> None:
    while others := await _tabs(devtools) - {but}:
        for target in others:
            await devtools.call("Target.closeTarget", targetId=target)
        await asyncio.sleep(_LOOK_AGAIN)
