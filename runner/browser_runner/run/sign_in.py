"""A run with no job, in which a person signs in through the live view."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from browser_runner.errors import SignInNeeded
from browser_runner.run.operator_plan import plan_for_operator
from browser_runner.run.plan import Plan
from browser_runner.run.sign_in_browser import SignInBrowser, open_sign_in
from browser_runner.run.spec import RunSpec
from browser_runner.run.view.state import Control
from browser_runner.sessions.addresses import site_of
from browser_runner.sessions.importers.select import check_sites
from browser_runner.sessions.login.incomplete_login import why_incomplete
from browser_runner.sessions.manage import Sessions
from browser_runner.sessions.report import LoginReport
from browser_runner.sessions.vault_info import check_name
from browser_runner.store.database import Store
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.interfaces import Event
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.login import Login

if TYPE_CHECKING:
    from browser_runner.run.run import Run

_STRANGERS_SHOWN = 4
_ADVICE = "Finish signing in first, or save it as it is."

# Is given the login and the person's name, and returns what to tell them.
type Keep = Callable[[Login, LoginReport, str], str]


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
    check_name(wanted.session)
    check_sites(wanted.kept_sites)
    named = list(dict.fromkeys([*wanted.kept_sites, site_of(wanted.url), *map(Site.parse, wanted.via)]))
    return plan_for_operator(store, operators, f"Sign in: {wanted.session}", named)


def keep_in_vault(wanted: SignInRequest, store: Store) -> Keep:
    """For the console, where a session that exists keeps its options."""

    def keep(login: Login, report: LoginReport, by: str) -> str:
        Sessions(store, by).sign_in_again(wanted.session, login, wanted.ttl)
        return "\n".join([f"Session {wanted.session} is stored. Runs that wait for it now go on.", *report.warnings])

    return keep


class SignIn:
    """Lets a person sign in through a run's live view, and keeps the login."""

    _browser: SignInBrowser

    def __init__(self, wanted: SignInRequest, keep: Keep) -> None:
        self._wanted = wanted
        self._keep = keep
        self._control = Control("sign-in", wanted.session, self._note_driver, self._add_site)
        self._first_look: asyncio.Task[None] | None = None
        self._is_untouched = True

    async def attend(self, run: "Run") -> None:
        """Open the run, and return once the login is kept."""
        await run.open()
        run.watch_requests(lambda flow: self._note_strangers(run, flow))
        async with open_sign_in(run, self._wanted.url, self._wanted.kept_sites) as browser:
            await self._hand_over(browser)

    async def finish_for_script(self, browser: SignInBrowser) -> None:
        """Let the person complete a sign-in that the operator's script has begun."""
        self._is_untouched = False
        browser.run.watch_requests(lambda flow: self._note_strangers(browser.run, flow))
        await self._hand_over(browser)

    async def _hand_over(self, browser: SignInBrowser) -> None:
        self._browser = browser
        with browser.run.view.handed_over(control := self._control):
            while control.stage != "saved":
                by, insists = await control.finishes.get()
                try:
                    doubt = await self._finish(by, insists)
                    control.stage, control.notice = ("doubted", f"{doubt} {_ADVICE}") if doubt else ("saved", "")
                except SignInNeeded as error:
                    control.stage, control.notice = "driving", str(error)

    async def _finish(self, by: str, insists: bool) -> str | None:
        """Keep the login, or say why not. Half a sign-in must not replace a good one by a slip of the finger."""
        run = self._browser.run
        if not insists and (prompt := await self._browser.prompt()) != "nothing":
            return "The page is not ready." if prompt == "loading" else "The page still asks for a password or a code."
        login, report = await self._browser.read_login()
        if not insists and (
            doubt := why_incomplete(login, report, Sessions(run.store, by).find_login(self._wanted.session))
        ):
            return doubt
        run.view.last_words = self._keep(login, report, by)
        return None

    def _note_driver(self, by: str) -> None:
        self._browser.run.log.write(Event("", "sign-in.input", "", details={"by": by}))
        if self._is_untouched:
            self._is_untouched = False
            self._first_look = asyncio.create_task(self._browser.note_first_cookies())

    def _add_site(self, origin: str, by: str) -> None:
        run, site = self._browser.run, Site.of(parse_url(origin)[0])
        run.log.write(Event(str(site), "sign-in.site", "", details={"by": by}))
        run.facts.add_sign_in_site(site)

    def _note_strangers(self, run: "Run", flow: Flow) -> None:
        """Offer the person each site that the sign-in has led to, or that a page could not write to."""
        if flow.stage not in (Stage.ANSWERED, Stage.REFUSED):
            return
        request, origin, strangers = flow.request, flow.request.http.origin, self._control.strangers
        is_wanted = request.is_navigation or flow.decision.reason is Reason.NOBODY_TO_ASK
        is_known = str(origin) in strangers or any(site.matches(origin) for site in run.facts.current().sign_in_sites)
        if is_wanted and not is_known:
            strangers[:] = [*strangers, str(origin)][-_STRANGERS_SHOWN:]
