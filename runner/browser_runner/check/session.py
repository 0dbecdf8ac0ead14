"""`runner session check`: open a stored login with no agent, and find out whether it works with stand-ins.

The page gets its storage as it was at the sign-in, so nothing that a job has saved can suggest a place for a secret.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from browser_runner.audit.masking import mask_url
from browser_runner.errors import RunnerError, SignInNeeded, Stopped
from browser_runner.run.operator_plan import plan_on_session
from browser_runner.run.report import describe as describe_request
from browser_runner.run.run import Run
from browser_runner.run.spec import RunSpec
from browser_runner.run.start import start_run
from browser_runner.sandbox.job import Job
from browser_runner.sessions.addresses import start_url
from browser_runner.sessions.manage import Sessions
from browser_runner.sessions.report import listed
from browser_runner.sessions.vault import Vault
from browser_runner.store.database import Store
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.interfaces import Problem
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Verdict
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.learning import Observation, learn, probe_candidates
from browser_runner_proxy.secrets.login import Learned, Login, Place, Probe, TokenEndpoint
from browser_runner_proxy.secrets.signed_out import is_sign_in_target
from browser_runner_proxy.secrets.store import Snapshot
from browser_runner_proxy.secrets.values.classify import values_of

type Discovery = Place | TokenEndpoint

TIME_LIMIT = 90.0
# Each confirmed place can let the app get further, and show another.
_MAX_VISITS = 5
_MAX_LINKS = 5
_ACCOUNT_PAGE = re.compile(r"/(settings|account|profile|preferences|notifications|dashboard|me)/?$", re.IGNORECASE)
_KINDS_PASSED_ON = ("readable_credential", "secret_replaced", "cookie_refused", "login_not_sent")
_CRYPTO_VERBS = {"decrypt": "decrypts", "verify": "verifies", "digest": "hashes"}


class _Page(BaseModel):
    """The job's account of the page. `crypto` has each Web Crypto call's name, its input, and whether it failed."""

    url: str = ""
    has_form: bool = False
    is_blank: bool = False
    links: list[str] = []
    errors: list[str] = []
    crypto: list[tuple[str, str, bool]] = []


@dataclass(slots=True)
class CheckResult:
    """`signed_in` is None if that cannot be told. `faults` keep the app from working, and `notes` do not."""

    login: Login
    signed_in: bool | None = None
    probe: Probe | None = None
    # Values that were readable, and that the page turned out to send as credentials.
    newly_shielded: frozenset[str] = frozenset()
    seen: Sequence[Observation] = field(default=(), repr=False)
    accepted: list[Discovery] = field(default_factory=list)
    unconfirmed: list[Discovery] = field(default_factory=list)
    faults: list[Problem] = field(default_factory=list)
    notes: list[Problem] = field(default_factory=list)

    @property
    def works(self) -> bool:
        return self.signed_in is not False and not self.faults and not self.unconfirmed


async def check_session(
    store: Store, sessions: Sessions, name: str, operators: RunSpec, confirm: Callable[[Discovery], bool]
) -> CheckResult:
    """Store the probe, and each new place that the operator confirms. Raises RunnerError if no page opens."""
    answers: dict[Discovery, bool] = {}
    for _ in range(_MAX_VISITS):
        sign_in = Vault(store).info(name).signed_in
        result = await _Visit(store, name).make(operators)
        new = {each: confirm(each) for each in result.unconfirmed if each not in answers}
        answers |= new
        accepted = [each for each, is_accepted in new.items() if is_accepted]
        found = Learned(
            sent=result.newly_shielded,
            places=tuple(each for each in accepted if isinstance(each, Place)),
            token_endpoints=tuple(each for each in accepted if isinstance(each, TokenEndpoint)),
        )
        is_last = found == Learned()
        sessions.learn(name, sign_in, found, result.probe, signed_in=result.signed_in if is_last else None)
        if is_last:
            break
    result.accepted = [each for each, is_accepted in answers.items() if is_accepted]
    return result


class _Visit:
    """One opening of the start page."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._name = name
        snapshot = Vault(store).snapshot(name)
        self._login = snapshot.login.at_sign_in()
        # Version 0.1.0 kept no copy of the sign-in's storage when a job saved over it.
        was_saved = any(isinstance(key, str) and key.startswith("storage of ") for key in snapshot.changed)
        self._has_a_jobs_storage = was_saved and snapshot.login.first_origins is None
        self._flows: list[Flow] = []
        self._page = _Page()
        self._result = CheckResult(self._login)

    async def make(self, operators: RunSpec) -> CheckResult:
        plan = plan_on_session(self._store, operators, "Check", self._name)
        job = Job.from_file(Path(__file__).with_name("session_page.py"), [start_url(self._login)])
        is_open = False
        async with start_run(replace(plan, spec=replace(plan.spec, job=job), timeout=TIME_LIMIT), self._store) as run:
            await run.open()
            is_open = True
            run.watch_requests(lambda flow: self._flows.append(flow) if flow.stage is Stage.ARRIVED else None)
            await self._look(run)
        if run.result.outcome == SignInNeeded.outcome and is_open:
            self._result.signed_in = False
        elif run.result.problem:
            raise (Stopped if run.result.outcome == Stopped.outcome else RunnerError)(run.result.problem)
        self._note_discoveries(run)
        self._result.faults += self._faults(run)
        self._result.notes += self._notes(run)
        return self._result

    async def _look(self, run: Run) -> None:
        ended = await run.execute(lambda output: None, lambda output: None)
        self._check_reached()
        try:
            self._page = _Page.model_validate_json(ended.value or "")
        except ValidationError:
            self._result.faults.append(Problem("unreadable", "the page never settles, or keeps reloading"))
        assert run.plan.login.traffic
        candidates = probe_candidates(self._login, run.plan.login.traffic.observations())
        self._result.probe = await run.injector.find_probe([*candidates[:3], *self._account_links()])
        self._result.signed_in = True if self._result.probe else await run.injector.is_signed_in(start_url(self._login))
        if self._result.signed_in is None and self._looks_signed_out():
            self._result.signed_in = False

    def _note_discoveries(self, run: Run) -> None:
        assert run.plan.login.traffic
        self._result.seen = run.plan.login.traffic.observations()
        seen = learn(self._login, self._result.seen).learned
        known = {each.url for each in (*Snapshot.first(self._login).token_endpoints, *run.injector.new_token_endpoints)}
        issuers = [each for each in seen.token_endpoints if each.url not in known]
        self._result.unconfirmed = [*run.injector.new_places, *run.injector.new_token_endpoints, *issuers]
        if self._has_a_jobs_storage and self._result.unconfirmed:
            self._result.unconfirmed = []
            message = "the page sends a secret to a new place, but a job has saved over the sign-in's storage"
            self._result.faults.append(Problem("storage_saved_over", message, "Sign in again, or import it again."))
        readable = {value.name for value in values_of(self._login) if not value.shielded}
        self._result.newly_shielded = (seen.sent - self._login.learned.sent) & readable

    def _check_reached(self) -> None:
        first = next((flow for flow in self._flows if flow.request.is_navigation), None)
        if first is None or first.response is None:
            why = (first.failure or first.decision.why) if first else "the browser refused the address"
            raise RunnerError(f"{mask_url(start_url(self._login))} did not open: {why}")
        if first.response.status >= 500:
            raise RunnerError(f"{mask_url(start_url(self._login))} answered with status {first.response.status}.")

    def _links(self) -> Iterator[HttpRequest]:
        for link in self._page.links:
            with suppress(ValueError):
                origin, target = parse_url(link)
                if self._login.covers(origin):
                    yield HttpRequest("GET", origin, target, Headers())

    def _account_links(self) -> list[str]:
        """Pages that need a login even where the start page does not. Only links that a run could follow unasked."""
        links = [link for link in self._links() if not link.query and _ACCOUNT_PAGE.search(link.path)][:_MAX_LINKS]
        policy = Policy(allow=self._login.sites)
        return [link.url for link in links if decide(policy, Request.parse(link)).verdict is Verdict.ALLOWED]

    def _looks_signed_out(self) -> bool:
        at_sign_in = any(map(is_sign_in_target, (self._page.url, *(link.target for link in self._links()))))
        pages = [flow.response.status for flow in self._flows if flow.request.is_navigation and flow.response]
        return self._page.has_form or at_sign_in or pages[-1] in (401, 403) or bool(self._turned_away())

    def _turned_away(self) -> list[Flow]:
        """Requests that the site refused for want of a login, and that the page did not repeat with success."""
        last = {describe_request(flow): flow for flow in self._flows if flow.response and self._is_own(flow)}
        return [
            flow
            for flow in last.values()
            if flow.response
            and flow.request.destination not in ("manifest", "image")
            and flow.response.status in ((401, 403) if flow.request.http.headers.get("authorization") else (401,))
        ]

    def _is_own(self, flow: Flow) -> bool:
        return self._login.covers(flow.request.http.origin)

    def _faults(self, run: Run) -> Iterator[Problem]:
        causes = [Problem("obstacle", f"{it.name}: {it.why}", it.choice) for it in describe(self._login).obstacles]
        causes += self._crypto_faults(run)
        yield from causes
        explained = bool(causes or self._result.unconfirmed)
        if explained and self._result.signed_in is False:
            self._result.signed_in = None  # With a stand-in in the way, the page would look the same if it were.
        if self._result.signed_in is False:
            if (values := self._script_secrets()) and self._sends_a_derived_credential(run):
                yield Problem(
                    "derived_credential", f"the page may compute what it sends from {listed(values)}", self._choice()
                )
            return
        choice = None if explained else self._choice()
        if self._page.has_form:
            yield Problem("sign_in_form", "the page asks for a password all the same", choice)
        elif self._page.is_blank and self._page.errors:
            yield Problem("page_error", f"the page stays blank, after the error: {self._page.errors[0]}", choice)
        for flow in self._turned_away()[:5]:
            assert flow.response
            yield Problem("turned_away", f"{describe_request(flow)} was answered with {flow.response.status}", choice)

    def _crypto_faults(self, run: Run) -> Iterator[Problem]:
        items = dict(_stand_ins_by_item(run))
        found: dict[str, Problem] = {}
        for call, text, failed in self._page.crypto:
            verb = _CRYPTO_VERBS.get(call, "computes with")
            for item in (item for stand_in, item in items.items() if stand_in in text):
                message = f"the page {verb} {item}, and a stand-in gives another result"
                found[item] = Problem("computed_secret", message, self._choice(item.partition(" ")[2]))
            if failed and call in ("decrypt", "verify") and items:
                found[call] = Problem("computed_secret", f"the page {verb} a value, and that failed", self._choice())
        yield from found.values()

    def _sends_a_derived_credential(self, run: Run) -> bool:
        """Whether a request was turned away that carried no stand-in, apart from its cookies."""
        fetches = [flow.request.http for flow in self._turned_away() if not flow.request.is_navigation]
        texts = [" ".join([it.target, *(value for _, value in it.headers.without("cookie"))]) for it in fetches]
        return any(run.injector.conceal(text, "") == text for text in texts)

    def _script_secrets(self) -> list[str]:
        hidden = {f"cookie {cookie.name}" for cookie in self._login.cookies if cookie.http_only}
        return [item for item in describe(self._login).shielded if item not in hidden]

    def _choice(self, name: str | None = None) -> str | None:
        if name is None and not (values := self._script_secrets()):
            return None
        which = "it" if name else f"one of {listed(values)}"
        command = f"runner session set {self._name} --readable {shlex.quote(name) if name else 'NAME'}"
        return f"If the page needs {which} as it is, either let jobs read it ({command}), or keep agents off this site."

    def _notes(self, run: Run) -> Iterator[Problem]:
        for each in run.result.problems:
            if each["kind"] in _KINDS_PASSED_ON:
                yield Problem(**{key: value for key, value in each.items() if key != "count"})
        if not run.injector.new_token_endpoints and (url := guessed_refresh_url(self._login)):
            message = f"no token refresh was seen. Runs expect it where the tokens came from: {url}"
            fix = f"If the app refreshes elsewhere: runner session set {self._name} --token-endpoint URL"
            yield Problem("refresh_not_seen", message, fix)
        others = (flow for flow in self._flows if not self._is_own(flow) and flow.request.destination == "script")
        if self._result.signed_in is not False and (sites := sorted({it.request.http.origin.site for it in others})):
            message = f"the page loads scripts from {listed(sites)}"
            yield Problem("other_sites", message, "If it needs them, give runs --assets SITE.")


def guessed_refresh_url(login: Login) -> str | None:
    """The sign-in's own endpoint, unless a refresh was seen: that adds another, or the keys of its reply's tokens."""
    refreshing = [each for each in login.learned.token_endpoints if each.refreshes]
    return refreshing[0].url if len(refreshing) == 1 and not (login.token_endpoint or refreshing[0].keys) else None


def _stand_ins_by_item(run: Run) -> Iterator[tuple[str, str]]:
    """Each stand-in that a script can read, and the cookie or storage key that holds it."""
    state = run.injector.storage_state(as_signed_in=True)
    items = [("cookie", cookie) for cookie in state["cookies"] if not cookie["httpOnly"]]
    for origin in state["origins"]:
        items += [(kind, item) for kind in ("localStorage", "sessionStorage") for item in origin.get(kind, ())]
    for kind, item in items:
        for word in {item["value"], *re.findall(r"[\w.~+/-]{8,}", item["value"])}:
            if run.injector.conceal(word, "") != word:
                yield word, f"{kind} {item['name']}"
