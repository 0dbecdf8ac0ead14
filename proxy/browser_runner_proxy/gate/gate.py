"""Every request takes this path, and nothing is sent that has not:

    parse once, decide, ask a person, check the address, check revocation, write the audit event, deliver.

An exception anywhere ends the request. `delivery.py` swaps the secrets in and scrubs the response.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from browser_runner_proxy.gate.bodies import send_whole
from browser_runner_proxy.gate.delivery import AwaitSignIn, Delivery, SignedInAgain
from browser_runner_proxy.gate.enforcer import PolicyEnforcer, refused
from browser_runner_proxy.gate.flow import Flow, Stage, Watcher
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.gate.record import AuditRecorder
from browser_runner_proxy.gate.redirects import Redirects
from browser_runner_proxy.gate.refusal import ADDRESS_REFUSALS, Malformed, refusal_page
from browser_runner_proxy.gate.websocket import WebSockets
from browser_runner_proxy.http import HttpRequest, Origin
from browser_runner_proxy.interfaces import Approver, AuditLog
from browser_runner_proxy.policy.decide import TUNNELLED
from browser_runner_proxy.policy.decision import Decision, Reason, Verdict
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.injector import CredentialInjector
from browser_runner_proxy.secrets.store import LoginEnded
from browser_runner_proxy.transport.dial import AddressRefused
from browser_runner_proxy.transport.interfaces import Client, Network
from browser_runner_proxy.transport.limits import MemoryBudget, Throttle
from browser_runner_proxy.transport.streams import ByteStream, first_of, splice

# For all requests and WebSocket messages that are under way.
MAX_HELD = 256 * 1024 * 1024
_QUICK_TO_PARSE = 16 * 1024


class _Stopped(Exception):
    pass


class Gate:
    def __init__(
        self,
        policy: Policy,
        injector: CredentialInjector,
        network: Network,
        log: AuditLog,
        *,
        approver: Approver | None,
        await_sign_in: AwaitSignIn,
        writes_ask: bool = False,
        history: History,
        signs_in_at: Sequence[Site] = (),
    ) -> None:
        self.watchers: list[Watcher] = []
        self.stopped: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self.faults: Counter[str] = Counter()
        self.tunnels = policy.tunnels
        self.throttle = Throttle()
        self.memory = MemoryBudget(MAX_HELD)
        self._parser = ThreadPoolExecutor(1, "parser")
        self._injector = injector
        self._network = network
        self._enforcer = PolicyEnforcer(
            policy, injector.is_token_refresh, approver, writes_ask=writes_ask, history=history, signs_in_at=signs_in_at
        )
        self._record = AuditRecorder(log, on_failure=self.stop)
        self._redirects = Redirects()
        websockets = WebSockets(self._record, self._check_live, self.throttle, self.memory)
        self._delivery = Delivery(
            injector, network, self._record, self._redirects, websockets, self._check_live, await_sign_in
        )

    async def handle(self, http: HttpRequest, client: Client) -> None:
        try:
            request = await self._parse(http)
        except ValueError as error:
            return await self.refuse_malformed(Malformed(str(error), origin=http.origin), client)
        try:
            while True:
                with contextlib.suppress(SignedInAgain):
                    return await self._pass(request, client)
        except LoginEnded as error:
            self.stop(error)

    async def _pass(self, request: Request, client: Client) -> None:
        self._check_live()
        decision = self._enforcer.decide(request)
        flow = Flow(request, decision, decision, self._redirects.source_of(request.http), self.watchers)
        try:
            flow.reach(Stage.ARRIVED)
            if decision.verdict is Verdict.ASK:
                await self._ask(flow)
            if flow.decision.verdict is Verdict.ALLOWED:
                flow.decision = await self._check_address(request.http.origin, flow.decision)
            self._check_live()
            self._record.decision(flow)
            if flow.decision.verdict is Verdict.ALLOWED:
                flow.reach(Stage.ALLOWED)
                await self._delivery.deliver(flow, client)
            else:
                flow.reach(Stage.REFUSED)
                what = f"{request.method} {request.http.origin}{request.http.path}"
                await send_whole(client, refusal_page(what, flow.decision))
        except asyncio.CancelledError:
            if flow.stage is Stage.ARRIVED:
                # The client left during the look-up, which has itself carried a name out.
                self._record.unsent(flow)
            raise
        finally:
            if flow.stage is Stage.HELD:
                self._withdraw(flow)
            flow.reach(Stage.DONE)

    async def refuse_malformed(self, problem: Malformed, client: Client) -> None:
        decision = Decision.refusal(problem.reason, str(problem))
        self._record.connection(problem.origin, "request", decision)
        await send_whole(client, refusal_page("a request that cannot be judged", decision))

    async def tunnel(self, origin: Origin, stream: ByteStream, hello: bytes, *, names_agree: bool) -> None:
        """Pass TLS unopened to a site that the policy lists under `tunnel`."""
        self._check_live()
        if names_agree and self.tunnels(origin):
            decision = await self._check_address(origin, TUNNELLED)
        else:
            decision = Decision.refusal(Reason.HOST_MISMATCH, "the connection's target and its TLS name differ")
        self._check_live()
        self._record.connection(origin, "tunnel", decision)
        if decision.verdict is Verdict.ALLOWED:
            with contextlib.closing(await self._network.tunnel(origin)) as site:
                self._check_live()
                site.write(hello)
                await first_of(splice(stream, site), self._until_stopped())

    def stop(self, cause: BaseException) -> None:
        """From now on nothing is sent."""
        if not self.stopped.done():
            self.stopped.set_result(cause)

    def fail(self, error: BaseException) -> None:
        """Count a request that an unforeseen error ended. Only its type is kept: its text could hold anything."""
        if not self.stopped.done():
            self.faults[type(error).__name__] += 1

    async def _parse(self, http: HttpRequest) -> Request:
        """A long parse goes to a thread, so that it cannot delay a stop."""
        if len(http.target) + len(http.body) <= _QUICK_TO_PARSE and not http.headers.get("content-encoding"):
            return Request.parse(http)
        return await asyncio.get_running_loop().run_in_executor(self._parser, Request.parse, http)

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

    async def _check_address(self, origin: Origin, decision: Decision) -> Decision:
        try:
            await self._network.check(origin)
        except AddressRefused as refusal:
            return Decision.refusal(refusal.reason, ADDRESS_REFUSALS[refusal.reason])
        except OSError:
            pass  # Sending checks again, and reports that the site cannot be reached.
        return decision

    async def _until_stopped(self) -> None:
        await asyncio.shield(self.stopped)

    def _check_live(self) -> None:
        try:
            self._injector.check()
        except LoginEnded as error:
            self.stop(error)
        if self.stopped.done():
            raise _Stopped
