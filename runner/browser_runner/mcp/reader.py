"""The reader: a signed-out sandbox that opens one address of the open web, and gives its text.

An address is all that leaves through it, so under a login the agent may not choose one freely. It may search, which
only the policy's provider sees, and open a result by its number. Any other address is shown whole to a person, and so
is a result that the provider may have made from the query.
"""

import hashlib
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import quote

from browser_runner.errors import Stopped
from browser_runner.mcp.arguments import Arguments, web_url
from browser_runner.mcp.confirm import ask_for_consent, origin_of
from browser_runner.mcp.gate_notes import GateNotes
from browser_runner.mcp.playwright_client import BrowserError, ExtractedText, PageView, PlaywrightMcp
from browser_runner.mcp.questions import Questions
from browser_runner.mcp.reply import CallRefused, Outcome
from browser_runner.mcp.search_results import (
    SearchResult,
    find_results,
    is_plain_words,
    lists,
    may_come_from,
    repeats_code,
    reworded,
)
from browser_runner.mcp.settle import Settler
from browser_runner.mcp.snapshots import bounded, describe_tabs
from browser_runner.mcp.traffic import StepTraffic
from browser_runner.run.login import PlannedLogin
from browser_runner.run.plan import Plan
from browser_runner.run.spec import RunSpec
from browser_runner.run.start import start_run
from browser_runner.sandbox.job import JobResult
from browser_runner_proxy.http import Origin
from browser_runner_proxy.interfaces import ApprovalRequest, Event
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.rules import Tier
from browser_runner_proxy.policy.sites import Site

if TYPE_CHECKING:
    from browser_runner.run.run import Run

FOLLOWS_A_DAY = 50
_TIME_FOR_A_PAGE = 50.0
_EVERY_PUBLIC_SITE = Site("*", "*")


@dataclass(frozen=True, slots=True)
class WebVisit:
    """An address to read. `query` is set for a search, and `why_ask` if a person must see the address first."""

    url: str
    origin: Origin
    query: str | None = None
    why_ask: str | None = None


class WebReader:
    def __init__(self, run: "Run", questions: Questions) -> None:
        self._run, self._questions = run, questions
        self._query = ""
        self._results: list[SearchResult] = []
        self._reworded_page: PageView | None = None

    @property
    def _has_login(self) -> bool:
        """A person who took over the page may have signed in."""
        plan = self._run.plan
        given = any(login != PlannedLogin() for login in plan.logins) or plan.api_keys or plan.client_certificates
        return bool(given) or self._questions.had_takeover

    async def plan_visit(self, arguments: Arguments) -> WebVisit:
        """Raises CallRefused. A result that may go unasked is counted against the day's cap."""
        if len(arguments.keys() & {"url", "search", "result"}) != 1:
            raise CallRefused("browser_read_web takes one of url, search and result.")
        if query := arguments.get("search"):
            return self._search_for(query)
        if "url" in arguments:
            return self._visit(web_url(arguments["url"]), why_ask="the agent wrote this address itself")
        if (number := int(arguments["result"])) > len(self._results):
            raise CallRefused(f"The last search has {len(self._results)} result(s).")
        visit = self._visit(self._results[number - 1].url)
        return self._visit(visit.url, why_ask=await self._doubt_about(visit)) if self._has_login else visit

    def _search_for(self, query: str) -> WebVisit:
        if (template := self._run.plan.policy.search) is None:
            raise CallRefused("The policy names no search provider. The operator can set its `search`.")
        return self._visit(template.replace("{}", quote(query, safe="", errors="replace")), query=query)

    async def _doubt_about(self, result: WebVisit) -> str | None:
        """Why a person must see this result's address first, if they must.

        An address from the provider's index is not the agent's writing, even if it has the query's words. What shows
        that it is from there is that a search in other words lists it too.
        """
        if not is_plain_words(self._query):
            return "the search was not for plain words, so the agent may have written this result's address"
        repeats = "this result's address may repeat what the agent searched for"
        if repeats_code(result.url, self._query):
            return repeats
        again = self._search_for(reworded(self._query))
        if may_come_from(result.url, self._query) or result.origin.host == again.origin.host:
            page = self._reworded_page = self._reworded_page or (await self._open(again, links=False))[1]
            if not lists(page.nodes or [], page.url, result.url):
                return repeats
        return None if self._count_follow() else f"the agent has opened {FOLLOWS_A_DAY} search results today"

    def _visit(self, url: str, *, query: str | None = None, why_ask: str | None = None) -> WebVisit:
        if (origin := origin_of(url)) is None:
            raise CallRefused("That is not a web address.")
        visit = WebVisit(url, origin, query, why_ask if self._has_login else None)
        if not self._policy_for(visit).serves_assets(origin):
            raise CallRefused("The reader opens only public sites.")
        if visit.why_ask and self._run.person is None:
            self._run.log.write(Event(origin.site, "reader", "", "denied", reason="nobody_to_ask"))
            raise CallRefused(
                f"Not opened: {visit.why_ask}, and there is nobody to ask. Search for plain words, and open a result."
            )
        return visit

    async def ask(self, visit: WebVisit) -> None:
        """Raises CallRefused unless a person says yes."""
        why = (
            f"{visit.why_ask}. The reader is signed out, but the site gets all of the address: does it hold your data?"
        )
        question = ApprovalRequest("request", "GET", visit.url, why)
        await ask_for_consent(self._run, question, Event(visit.origin.site, "reader", ""))

    async def read(self, visit: WebVisit, *, links: bool) -> tuple[Outcome, ExtractedText | None]:
        """What to say about the page, and its text. A search has no text, but a list of results."""
        if visit.query:
            self._query, self._results, self._reworded_page = visit.query, [], None
        outcome, view, text = await self._open(visit, links=links)
        if outcome.failed or not visit.query:
            return outcome, text
        self._results = find_results(view.nodes or [], view.url)
        if not self._results:
            return outcome.noting("No result was found on the provider's page, which follows."), text
        lines = [f"{number}. {each.title}\n{each.url}\n{each.snippet}" for number, each in enumerate(self._results, 1)]
        listed = bounded("\n".join(["### Results", *lines]))
        return listed.noting("Open one with browser_read_web and its number as result."), None

    async def _open(self, visit: WebVisit, *, links: bool) -> tuple[Outcome, PageView, ExtractedText | None]:
        run = self._run
        async with start_run(self._plan_for(visit), run.store) as reader:
            details = {"reader_run": reader.id, "search": bool(visit.query)}
            run.log.write(Event(visit.origin.site, "reader.open", "", details=details))
            await reader.open()
            with closing(await PlaywrightMcp.start(reader.sandbox, None, reader.stop)) as playwright:
                loaded = await _load(reader, playwright, visit.url, links=links)
            reader.job = JobResult(0, None)
        if reader.result.outcome == Stopped.outcome:
            run.stop()
        if reader.result.problem:
            raise BrowserError(f"The reader failed: {reader.result.problem}")
        return loaded

    def _policy_for(self, visit: WebVisit) -> Policy:
        """Assets sites get only GET and HEAD, with standard headers. A search can reach nothing but its provider."""
        own = self._run.plan.policy
        denials = tuple(rule for rule in own.rules if rule.tier is Tier.DENY)
        if visit.query:
            private = tuple(site for site in own.private if site.matches(visit.origin))
            return Policy(assets=(Site.of(visit.origin),), private=private, rules=denials)
        return Policy(assets=(_EVERY_PUBLIC_SITE,), rules=denials)

    def _plan_for(self, visit: WebVisit) -> Plan:
        """Each field is named here, so that no login, key or file of the agent's run comes along by default."""
        own, policy = self._run.plan, self._run.plan.policy
        # A pinned name may have a private address, so those that the policy names are left out.
        named = [
            site for site in (*policy.allow, *policy.assets, *policy.private, *policy.tunnel) if not site.is_everything
        ]
        pins = {
            host: address
            for host, address in own.pins.items()
            if visit.query or not any(site.matches_host(host) for site in named)
        }
        return Plan(
            spec=RunSpec(audit=own.spec.audit, image=own.spec.image),
            policy=self._policy_for(visit),
            actor=own.actor,
            task=f"the reader of run {self._run.id}",
            logins=(PlannedLogin(),),
            api_keys=(),
            inputs=(),
            emulation=own.emulation,
            pins=pins,
            extra_ca=own.extra_ca,
            approvals="deny",
            timeout=_TIME_FOR_A_PAGE,
            approval_timeout=own.approval_timeout,
        )

    def _count_follow(self) -> bool:
        """Count it for each session, so that neither reconnecting nor another mix of sessions resets anything.

        Logins that are not stored share one count: they have no name that an agent could not change.
        """
        return max(self._count_for(login.session) for login in self._run.plan.logins) <= FOLLOWS_A_DAY

    def _count_for(self, session: str | None) -> int:
        store = self._run.store
        key = "reader:" + hashlib.sha256(repr((session, self._run.plan.policy.search)).encode()).hexdigest()
        today = int(store.now() // 86400)
        with store.transaction(key):
            day, count = map(int, (store.meta(key) or "0 0").split())
            count = count + 1 if day == today else 1
            store.set_meta(key, f"{today} {count}")
        return count


async def _load(
    run: "Run", playwright: PlaywrightMcp, url: str, *, links: bool
) -> tuple[Outcome, PageView, ExtractedText | None]:
    """Open the address in the reader's run. Its blocked requests are told only if the page itself did not come."""
    traffic, notes = StepTraffic(), GateNotes()
    notes.follow(run)
    run.watch_requests(traffic.watch)
    await playwright.connect()
    traffic.begin_step()
    await playwright.ask("begin", typed=False)
    reply = await playwright.call("browser_navigate", {"url": url})
    signs = await Settler(traffic, playwright).settle(lambda: False)
    view = await playwright.view()
    if view.dialogs:
        await playwright.call("browser_handle_dialog", {"accept": False})
        view = await playwright.view()
    try:
        if reply.failed:
            raise BrowserError(reply.text.removeprefix("### Error\n"))
        if names := await playwright.files():
            await playwright.ask("retire", names={names[0]: "download"})
            return Outcome(), view, await playwright.read_file("download", given=False)
        if (gate := notes.drain(after_input=False)).failed:
            return gate.noting("The reader could not open the page."), view, None
        outcome = describe_tabs(view).noting(*(f"The page may not be whole: {sign}." for sign in signs))
        return outcome, view, await playwright.read_page(None, links=links)
    except BrowserError as error:
        return bounded(f"### Error\n{error}").then(Outcome(("The reader could not read it.",), failed=True)), view, None
