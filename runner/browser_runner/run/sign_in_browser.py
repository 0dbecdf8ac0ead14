"""The browser of a sign-in in a sandbox, whether a person or the operator's script drives it.

Its sandbox starts blank, and no agent ever touches it, so it holds real values and not stand-ins. Nothing in it is a
question, since a password would be among the fields.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Literal

from browser_runner.errors import RunnerError, SignInNeeded
from browser_runner.run.cdp import open_devtools
from browser_runner.run.view.devtools import Devtools
from browser_runner.sessions.login.recording import LoginRecording
from browser_runner.sessions.report import LoginReport
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.interfaces import Problem
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login

if TYPE_CHECKING:
    from browser_runner.run.run import Run

# What the open pages still ask for.
type Prompt = Literal["password", "code", "loading", "nothing"]

_TIME_TO_LOOK = 15.0
_LOOK_INTERVAL = 0.1
_PROMPT = """(() => {
    const seen = {visibilityProperty: true};
    const shows = selector => [...document.querySelectorAll(selector)].some(field => field.checkVisibility(seen));
    if (document.readyState == "loading") return "loading";
    if (shows("input[autocomplete=one-time-code], input[name$=otp i], input[name=passcode i]")) return "code";
    return shows("input[type=password]") ? "password" : "nothing";
})()"""


@asynccontextmanager
async def browser_at(run: "Run", url: str) -> AsyncIterator[Devtools]:
    """Open the run, and send its first tab to the URL. If the browser ends within the block, so does the run."""
    await run.open()
    async with open_devtools(run.sandbox) as channel:
        devtools = Devtools(channel)

        async def listen() -> None:
            await devtools.listen()
            run.stop(RunnerError("The browser ended early, so nothing was stored."))

        listening = asyncio.create_task(listen())
        try:
            for tab, _ in (await tabs(devtools))[:1]:
                await devtools.call("Page.navigate", await _attach(devtools, tab), url=url)
            yield devtools
        finally:
            listening.cancel()


class SignInBrowser:
    """Follows a sign-in through the gate and the DevTools protocol, and reads the login that it leads to."""

    def __init__(self, run: "Run", devtools: Devtools, recording: LoginRecording) -> None:
        self.run = run
        self._devtools = devtools
        self._recording = recording

    async def note_first_cookies(self) -> None:
        """Take the browser's cookies to be a mere visitor's."""
        found = (await self._devtools.call("Storage.getCookies")).get("cookies")
        cookies = [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []
        self._recording.first_cookies = {(str(each.get("name")), str(each.get("value"))) for each in cookies}

    async def prompt(self) -> Prompt:
        return await page_prompt(self._devtools)

    async def settled_prompt(self) -> Prompt:
        """For a script, which may return as soon as it has pressed the button: wait until the pages fall quiet."""
        traffic, started = self.run.plan.login.traffic, time.monotonic()
        assert traffic
        while True:
            prompt, now = await self.prompt(), time.monotonic()
            is_waiting = any(each.response is None and each.request.method != "GET" for each in traffic.recorded)
            quiet = 0 if is_waiting else now - max(started, traffic.last_at)
            if quiet > (5 if prompt == "password" else 1) or now - started > _TIME_TO_LOOK:
                return prompt
            await asyncio.sleep(_LOOK_INTERVAL)

    async def read_login(self) -> tuple[Login, LoginReport]:
        """Raises SignInNeeded if the browser holds none."""
        final_urls = [url for _, url in await tabs(self._devtools)]
        left_out: list[Problem] = []
        try:
            state = await self.run.sandbox.storage_state(left_out.append)
        except ValueError as error:
            raise SignInNeeded(f"Nothing was stored: {error}.") from None
        # Runs use this same browser, so they need no User-Agent to pass for it.
        login, report = self._recording.login(state, None, final_urls)
        report.warnings += [problem.message for problem in left_out]
        return login, report


@asynccontextmanager
async def open_sign_in(run: "Run", url: str, sites: Sequence[Site]) -> AsyncIterator[SignInBrowser]:
    """`sites` are those whose login is kept."""
    assert run.plan.login.traffic
    recording = LoginRecording(url, sites, run.plan.login.traffic)

    def record_page(flow: Flow) -> None:
        if flow.stage is Stage.ANSWERED and flow.response and flow.request.is_navigation:
            recording.page(flow.request.http.method, flow.request.http.url, flow.response.status)

    await run.open()
    run.watch_requests(record_page)
    async with browser_at(run, url) as devtools:
        yield SignInBrowser(run, devtools, recording)


async def page_prompt(devtools: Devtools) -> Prompt:
    """Waits for a page that is still loading: people press Save as soon as they see it."""
    with suppress(TimeoutError):  # A page with a dialog open does not answer.
        async with asyncio.timeout(_TIME_TO_LOOK):
            while "loading" in (prompts := [await _tab_prompt(devtools, tab) for tab, _ in await tabs(devtools)]):
                await asyncio.sleep(_LOOK_INTERVAL)
            return "code" if "code" in prompts else "password" if "password" in prompts else "nothing"
    return "loading"


async def tabs(devtools: Devtools) -> list[tuple[str, str]]:
    """The id and the URL of each."""
    found = []
    targets = (await devtools.call("Target.getTargets")).get("targetInfos")
    for target in targets if isinstance(targets, list) else ():
        match target:
            case {"type": "page", "targetId": str(tab), "url": str(url)}:
                found.append((tab, url))
    return found


async def _attach(devtools: Devtools, tab: str) -> str:
    return str((await devtools.call("Target.attachToTarget", targetId=tab, flatten=True)).get("sessionId"))


async def _tab_prompt(devtools: Devtools, tab: str) -> str:
    session = await _attach(devtools, tab)
    reply = await devtools.call("Runtime.evaluate", session, expression=_PROMPT)
    await devtools.send("Target.detachFromTarget", sessionId=session)
    match reply:
        case {"result": {"value": str(prompt)}}:
            return prompt
    return "loading"  # The tab is between two pages.
