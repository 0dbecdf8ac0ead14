"""A run with no job, in which a person signs in through the live view.

Its sandbox is blank, and nothing but that person's input ever drives it. Nothing in it is a question, since a
password would be among the fields. It may read any public site, and write to those that the person has named.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from browser_runner.errors import InputError, RunnerError, SignInNeeded
from browser_runner.policy_tools.load import PolicyDraft
from browser_runner.run.cdp import open_devtools
from browser_runner.run.login import PlannedLogin
from browser_runner.run.plan import Plan, make_plan
from browser_runner.run.spec import RunSpec
from browser_runner.run.view.devtools import Devtools
from browser_runner.run.view.view import Control
from browser_runner.sessions.importers.select import check_sites
from browser_runner.sessions.login.incomplete_login import find_doubt, stored_login
from browser_runner.sessions.login.recording import LoginRecording
from browser_runner.sessions.login.start import site_of
from browser_runner.sessions.manage import Sessions, Terms
from browser_runner.sessions.report import Report
from browser_runner.sessions.vault_info import check_name
from browser_runner.store.database import Store
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.interfaces import Event
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.store import MemoryLoginStore
from browser_runner_proxy.transport.streams import first_of

if TYPE_CHECKING:
    from browser_runner.run.run import Run

TIME_LIMIT = 900.0
_STRANGERS_SHOWN = 4
_TIME_TO_LOOK = 15.0
_LOOK_INTERVAL = 0.1
_HAS_FIELD = """document.readyState == "loading" ? null :
    [...document.querySelectorAll("input[type=password], input[autocomplete=one-time-code]")].some(
    field => field.checkVisibility())"""
_ADVICE = "Finish signing in first, or save it as it is."

# Is given the login and the person's name, and returns what to tell them.
type Keep = Callable[[Login, Report, str], str]


@dataclass(frozen=True, slots=True)
class SignInRequest:
    """`sites` are kept. `via` are the other sites of the sign-in, such as that of a single sign-on."""

    session: str
    url: str = field(repr=False)
    sites: tuple[str, ...]
    via: tuple[str, ...]
    ttl: float

    @property
    def kept_sites(self) -> tuple[Site, ...]:
        return tuple(map(Site.parse, self.sites)) or (site_of(self.url),)


def plan_sign_in(wanted: SignInRequest, operators: RunSpec, store: Store) -> Plan:
    """Of the operator's options, only those about reaching sites apply."""
    check_name(wanted.session)
    check_sites(wanted.kept_sites)
    named = list(dict.fromkeys([*wanted.kept_sites, site_of(wanted.url), *map(Site.parse, wanted.via)]))
    if any(site.is_everything for site in named):
        raise InputError('A sign-in cannot go by way of "*", which is every site. Name them, such as sso.example.com.')
    policy = Policy(allow=(*named, Site.parse("*")), private=(*named, *map(Site.parse, operators.private)))
    spec = RunSpec(
        actor="a person",
        task=f"Sign in: {wanted.session}",
        approvals="deny",
        timeout=TIME_LIMIT,
        ca_file=operators.ca_file,
        resolve=operators.resolve,
    )
    plan = make_plan(spec, _without_session(store), draft=PolicyDraft(policy))
    return replace(plan, login=PlannedLogin(own=MemoryLoginStore(Login(wanted.kept_sites))), signs_in_at=tuple(named))


def _without_session(store: Store) -> Store:
    """RUNNER_SESSION names the login for agents' runs. A sign-in starts with none."""
    clean = copy(store)
    clean.settings = replace(store.settings, session=None)
    return clean


def keep_in_vault(wanted: SignInRequest, store: Store) -> Keep:
    """A session that exists keeps its terms, so that the runs that wait for it can go on."""

    def keep(login: Login, report: Report, by: str) -> str:
        sessions, terms = Sessions(store, by), Terms(wanted.ttl)
        if earlier := sessions.find(wanted.session):
            terms = replace(terms, shared=earlier.shared, exclusive=earlier.exclusive, account=earlier.account)
        if old := stored_login(store, wanted.session):
            login = replace(login, token_endpoint=login.token_endpoint or old.token_endpoint)
            terms = replace(terms, readable=tuple(old.readable), signed_out=old.signed_out)
        sessions.keep(wanted.session, login, terms, "login")
        return "\n".join([f"Session {wanted.session} is stored. Runs that wait for it now go on.", *report.warnings])

    return keep


class SignIn:
    """Lets a person sign in through a run's live view, and keeps the login."""

    _run: "Run"

    def __init__(self, wanted: SignInRequest, keep: Keep) -> None:
        self._wanted = wanted
        self._keep = keep
        self._recording = LoginRecording(wanted.kept_sites)
        self._control = Control("sign-in", wanted.session, self._note_driver, self._add_site)

    async def attend(self, run: "Run") -> None:
        """Open the run, and return once the login is kept."""
        self._run = run
        await run.open()
        run.watch_requests(self._record_step, self._note_strangers)
        async with open_devtools(run.sandbox) as browser:
            devtools = Devtools(browser)
            await first_of(devtools.listen(), self._hand_over(run, devtools))
        if self._control.stage != "saved":
            raise RunnerError("The browser ended before the sign-in did, so nothing was stored.")

    async def _hand_over(self, run: "Run", devtools: Devtools) -> None:
        for tab, _ in (await _tabs(devtools))[:1]:
            await devtools.send("Page.navigate", await _attach(devtools, tab), url=self._wanted.url)
        with run.view.handed_over(control := self._control):
            while control.stage != "saved":
                by, insists = await control.finishes.get()
                try:
                    doubt = await self._finish(run, devtools, by, insists)
                    control.stage, control.notice = ("doubted", f"{doubt} {_ADVICE}") if doubt else ("saved", "")
                except SignInNeeded as error:
                    control.stage, control.notice = "driving", str(error)

    async def _finish(self, run: "Run", devtools: Devtools, by: str, insists: bool) -> str | None:
        """Keep the login, or say why not. Half a sign-in must not replace a good one by a slip of the finger."""
        if not insists and (doubt := await _page_doubt(devtools)):
            return doubt
        login, report = await self._read_login(run, [url for _, url in await _tabs(devtools)])
        if not insists and (doubt := find_doubt(login, report, stored_login(run.store, self._wanted.session))):
            return doubt
        run.view.last_words = self._keep(login, report, by)
        return None

    async def _read_login(self, run: "Run", final_urls: list[str]) -> tuple[Login, Report]:
        try:
            state = run.injector.revealed(await run.sandbox.storage_state())
        except ValueError as error:
            raise SignInNeeded(f"Nothing was stored: {error}.") from None
        login, report = self._recording.login(state, "", final_urls)
        # Runs use this same browser, so they need not be told to pass for it.
        return replace(login, user_agent=None), report

    def _note_driver(self, by: str) -> None:
        self._run.log.write(Event("", "sign-in.input", "", details={"by": by}))
        if self._recording.first_cookies is None and (jar := self._run.plan.login.own):
            self._recording.first_cookies = {(cookie.name, cookie.value) for cookie in jar.read().login.cookies}

    def _add_site(self, origin: str, by: str) -> None:
        site = Site.of(parse_url(origin)[0])
        self._run.log.write(Event(str(site), "sign-in.site", "", details={"by": by}))
        self._run.facts.add_sign_in_site(site)

    def _note_strangers(self, flow: Flow) -> None:
        """Offer the person each site that the sign-in has led to, or that a page could not write to."""
        if flow.stage not in (Stage.ANSWERED, Stage.REFUSED):
            return
        request, origin, strangers = flow.request, flow.request.http.origin, self._control.strangers
        is_wanted = request.is_navigation or flow.decision.reason is Reason.NOBODY_TO_ASK
        is_known = str(origin) in strangers or any(
            site.matches(origin) for site in self._run.facts.current().sign_in_sites
        )
        if is_wanted and not is_known:
            strangers[:] = [*strangers, str(origin)][-_STRANGERS_SHOWN:]

    def _record_step(self, flow: Flow) -> None:
        if flow.stage is not Stage.ANSWERED or flow.response is None:
            return
        http, status = flow.request.http, flow.response.status
        if http.method == "POST" and 200 <= status < 300:
            sender = http.headers.get("origin") or http.headers.get("referer") or http.url
            self._recording.posted(http.url, http.body, sender)
        if flow.request.is_navigation:
            self._recording.page(http.method, http.url, status)


async def _tabs(devtools: Devtools) -> list[tuple[str, str]]:
    """The id and the URL of each."""
    tabs = []
    targets = (await devtools.call("Target.getTargets")).get("targetInfos")
    for target in targets if isinstance(targets, list) else ():
        match target:
            case {"type": "page", "targetId": str(tab), "url": str(url)}:
                tabs.append((tab, url))
    return tabs


async def _attach(devtools: Devtools, tab: str) -> str:
    return str((await devtools.call("Target.attachToTarget", targetId=tab, flatten=True)).get("sessionId"))


async def _page_doubt(devtools: Devtools) -> str | None:
    """Waits for a page that is still loading: people press Save as soon as they see it."""
    with suppress(TimeoutError):  # A page with a dialog open does not answer.
        async with asyncio.timeout(_TIME_TO_LOOK):
            while None in (answers := [await _has_field(devtools, tab) for tab, _ in await _tabs(devtools)]):
                await asyncio.sleep(_LOOK_INTERVAL)
            return "The page still asks for a password or a code." if any(answers) else None
    return "The page is not ready."


async def _has_field(devtools: Devtools, tab: str) -> bool | None:
    """None while the tab is between two pages."""
    session = await _attach(devtools, tab)
    reply = await devtools.call("Runtime.evaluate", session, expression=_HAS_FIELD)
    await devtools.send("Target.detachFromTarget", sessionId=session)
    match reply:
        case {"result": {"value": bool(has_field)}}:
            return has_field
    return None
