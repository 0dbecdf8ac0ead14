"""Every request takes this path, and nothing is sent that has not:

    parse, decide, ask a person, check the budget, the address and revocation, write the audit event, deliver.

An exception anywhere ends the request. `delivery.py` swaps the secrets in and scrubs the response, and
`egress.py` sends.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from browser_runner_proxy.gate.assets import ASSETS_BUDGET, with_standard_headers
from browser_runner_proxy.gate.bodies import send_whole
from browser_runner_proxy.gate.delivery import AwaitSignIn, Delivery, SignedInAgain
from browser_runner_proxy.gate.egress import Egress, GateStopped
from browser_runner_proxy.gate.enforcer import PolicyEnforcer, refused
from browser_runner_proxy.gate.flow import Flow, Stage, Watcher
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.gate.redirects import Redirects
from browser_runner_proxy.gate.refusal import describe_failure, refusal_page, unjudged_problem
from browser_runner_proxy.gate.websocket import WebSockets
from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse, Origin
from browser_runner_proxy.interfaces import Approver, Problem, ReportProblem
from browser_runner_proxy.policy.decide import TUNNELLED
from browser_runner_proxy.policy.decision import Decision, Reason, Verdict
from browser_runner_proxy.policy.facts import Facts
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.tripwires.find import SAFE_METHODS
from browser_runner_proxy.secrets.injectors import Injectors
from browser_runner_proxy.secrets.store import LoginEnded
from browser_runner_proxy.transport.faults import describe_fault, report_fault
from browser_runner_proxy.transport.interfaces import Client, Malformed
from browser_runner_proxy.transport.limits import MemoryBudget, Throttle
from browser_runner_proxy.transport.streams import ByteStream

# For all requests and WebSocket messages that are under way.
MAX_HELD = 256 * 1024 * 1024
_QUICK_TO_PARSE = 16 * 1024

_log = logging.getLogger(__name__)


class Gate:
    def __init__(
        self,
        policy: Policy,
        injectors: Injectors,
        egress: Egress,
        report: ReportProblem,
        *,
        approver: Approver | None,
        await_sign_in: AwaitSignIn,
        history: History,
        facts: Callable[[], Facts],
    ) -> None:
        self.watchers: list[Watcher] = []
        self.stopped = egress.stopped
        self.stop = egress.stop
        self.tunnels = policy.tunnels
        self.throttle = Throttle()
        self.memory = MemoryBudget(MAX_HELD)
        self._parser = ThreadPoolExecutor(1, "parser")
        self._policy = policy
        self._assets_budget = history.assets_budget
        self._injectors = injectors
        self._egress = egress
        self._report = report
        self._record = egress.record
        self._enforcer = PolicyEnforcer(policy, injectors, approver, history, facts)
        self._redirects = Redirects()
        websockets = WebSockets(self._record, report, egress.check_live, self.throttle, self.memory)
        self._delivery = Delivery(injectors, egress, self._redirects, websockets, await_sign_in)

    async def handle(self, http: HttpRequest, client: Client) -> None:
        if self._policy.serves_assets(http.origin):
            http = with_standard_headers(http)
        try:
            request = await self._parse(http)
        except ValueError as error:
            problem = Malformed(str(error), Reason.MALFORMED, http.origin, http.method, http.path)
            return await send_whole(client, self.refuse_malformed(problem))
        except asyncio.CancelledError:
            why = "the page or the run ended before it was judged"
            self.note_abandoned(Malformed(why, Reason.MALFORMED, http.origin, http.method, http.path))
            raise
        try:
            while True:
                try:
                    return await self._pass(request, client)
                except SignedInAgain as again:
                    if again.back_to:
                        back = Headers([("Location", again.back_to), ("Cache-Control", "no-store")])
                        return await send_whole(client, HttpResponse(HTTPStatus.FOUND, back))
        except LoginEnded as error:
            self.stop(error)

    async def _pass(self, request: Request, client: Client) -> None:
        self._egress.check_live()
        self._injectors.inspect(request.http)
        decision = self._enforcer.decide(request)
        flow = Flow(request, decision, decision, self._redirects.source_of(request.http), self.watchers)
        with self._tracking(flow), contextlib.ExitStack() as stack:
            if flow.decision.verdict is Verdict.ASK:
                await self._ask(flow)
            if flow.decision.verdict is Verdict.ALLOWED and flow.is_write:
                # A plain browser would have sent it by now, so it goes even if its page leaves while we connect.
                stack.enter_context(client.uninterrupted())
            if flow.decision.verdict is Verdict.ALLOWED:
                flow.decision = self._check_assets_budget(request.http) or flow.decision
            if flow.decision.verdict is Verdict.ALLOWED:
                flow.decision = await self._egress.check_address(request.http.origin) or flow.decision
            self._egress.check_live()
            self._record.decision(flow)
            if flow.decision.verdict is Verdict.ALLOWED:
                flow.reach(Stage.ALLOWED)
                await self._delivery.deliver(flow, client)
            else:
                flow.reach(Stage.REFUSED)
                what = f"{request.method} {request.http.origin}{request.http.path}"
                await send_whole(client, refusal_page(what, flow.decision))

    @contextlib.contextmanager
    def _tracking(self, flow: Flow) -> Iterator[None]:
        """Tell the watchers and the log how the flow ends, whatever ends it."""
        try:
            flow.reach(Stage.ARRIVED)
            yield
        except asyncio.CancelledError:
            if flow.stage is Stage.ARRIVED:
                # The client left during the look-up, which has itself carried a name out.
                self._record.unsent(flow)
            raise
        except (ConnectionError, GateStopped, LoginEnded, SignedInAgain):
            raise
        except Exception as error:
            if not self.stopped.done():
                flow.failure = f"the gate had {describe_fault(error)}"
            raise
        finally:
            if flow.stage is Stage.HELD:
                self._withdraw(flow)
            flow.reach(Stage.DONE)
            _log.debug("%s", flow)
            if flow.failure:
                self._record.failure(flow)

    def refuse_malformed(self, problem: Malformed) -> HttpResponse:
        """Log and report a request that cannot be judged, and return the answer for its client."""
        decision = Decision.refusal(problem.reason, problem.why)
        if not self.stopped.done():
            self._record.unjudged(problem)
            self._report(unjudged_problem(problem, self._policy))
        return refusal_page("a request that cannot be judged", decision)

    def note_abandoned(self, problem: Malformed) -> None:
        """Log and report a request whose client left before it could be judged, if it may have been a write."""
        if problem.method not in SAFE_METHODS:
            self.refuse_malformed(problem)

    def close_questions(self) -> None:
        self._enforcer.close()

    async def tunnel(self, origin: Origin, stream: ByteStream, hello: bytes, *, names_agree: bool) -> None:
        """Pass TLS unopened to a site that the policy lists under `tunnel`."""
        self._egress.check_live()
        if names_agree and self.tunnels(origin):
            decision = await self._egress.check_address(origin) or TUNNELLED
        else:
            decision = Decision.refusal(Reason.HOST_MISMATCH, "the connection's target and its TLS name differ")
        self._egress.check_live()
        self._record.tunnel(origin, decision)
        if decision.verdict is Verdict.ALLOWED:
            try:
                site = await self._egress.open_tunnel(origin)
            except OSError as error:
                return self._report(Problem("tunnel_failed", describe_failure(error), site=origin.site))
            await self._egress.relay(stream, site, hello)
        return None

    def fail(self, error: BaseException) -> None:
        """Report an unexpected exception that ended a request or a connection."""
        if not self.stopped.done():
            report_fault(self._report, error)

    async def _parse(self, http: HttpRequest) -> Request:
        """A long parse goes to a thread, so that it cannot delay a stop."""
        if len(http.target) + len(http.body) <= _QUICK_TO_PARSE and not http.headers.get("content-encoding"):
            return Request.parse(http)
        return await asyncio.get_running_loop().run_in_executor(self._parser, Request.parse, http)

    def _check_assets_budget(self, http: HttpRequest) -> Decision | None:
        if not self._policy.serves_assets(http.origin) or self._assets_budget.take(http):
            return None
        why = f"the run has sent its assets sites {ASSETS_BUDGET >> 20} MiB of URLs and headers, which is the limit"
        return Decision.refusal(Reason.TOO_LARGE, f"{why}; to lift it, list the site under `allow`")

    async def _ask(self, flow: Flow) -> None:
        flow.decision, flow.approval = await self._enforcer.ask(
            flow.request, flow.decision, lambda: flow.reach(Stage.HELD)
        )

    def _withdraw(self, flow: Flow) -> None:
        if self.stopped.done():
            flow.decision = refused(flow.decision, Reason.STOPPED, "the run was stopped")
        else:
            flow.decision = refused(flow.decision, Reason.QUESTION_WITHDRAWN, "the page left before it could be sent")
        self._record.decision(flow)
        flow.reach(Stage.REFUSED)
