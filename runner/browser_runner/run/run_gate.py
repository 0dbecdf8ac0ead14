"""Puts a run's gate together from its plan and its logins."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from itertools import zip_longest
from typing import Protocol

from browser_runner.audit.log import Log
from browser_runner.audit.views import RECORDED
from browser_runner.run.head_start import Connections, early_origins, open_cache
from browser_runner.run.journal import Journal
from browser_runner.run.pending import PendingSandbox
from browser_runner.run.person import Person, RunFacts
from browser_runner.run.plan import Plan
from browser_runner.run.report import Report
from browser_runner.run.signed_out import IsSignedIn, SignInWaiter
from browser_runner.store import records
from browser_runner.store.database import Store
from browser_runner_proxy.gate.egress import Egress
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.gate.gate import Gate
from browser_runner_proxy.policy.recording import recorded_fields
from browser_runner_proxy.secrets.injector import CredentialInjector
from browser_runner_proxy.secrets.injectors import Injectors
from browser_runner_proxy.secrets.store import LoginStore
from browser_runner_proxy.transport.proxy import Proxy


class _Closable(Protocol):
    async def aclose(self) -> None: ...


class RunGate:
    """`logins` has one for each of the plan's, or none. `make_waiter` says what happens when one has ended."""

    def __init__(
        self,
        plan: Plan,
        store: Store,
        log: Log,
        report: Report,
        *,
        logins: Sequence[LoginStore],
        person: Person | None,
        facts: RunFacts,
        pending: PendingSandbox,
        make_waiter: Callable[[LoginStore | None, IsSignedIn], SignInWaiter],
        stack: AsyncExitStack,
    ) -> None:
        self._plan, self._store, self._log = plan, store, log
        self.connections = Connections(plan, store, report.add, pending.connections)
        caches = {each.session: open_cache(store, plan, each.session) for each in plan.logins}
        network = plan.login.tapped(self.connections.pool)
        egress = Egress(network, log, logins, lambda origin: caches[plan.login_at(origin).session])
        self.waiters: dict[CredentialInjector, SignInWaiter] = {}
        for planned, login in zip_longest(plan.logins, logins):
            injector = CredentialInjector(
                login,
                api_keys=[key for key in plan.api_keys if plan.login_with(key.site) is planned],
                policy=plan.policy,
                upstream=egress,
                report=report.add,
                shields=planned.shields,
            )
            self.waiters[injector] = make_waiter(login, injector.is_signed_in)
        self.injectors = Injectors(list(self.waiters))
        self.gate = Gate(
            plan.policy,
            self.injectors,
            egress,
            report.add,
            approver=person,
            await_sign_in=lambda injector, since: self.waiters[injector].wait(since),
            history=plan.history,
            facts=facts.current,
        )
        self.gate.watchers += [
            self._note_read,
            self._record_fields,
            Journal(store, log.run_id, plan).watch,
            report.watch,
        ]
        self.proxy = Proxy(self.gate, pending.boot(), store.settings.home)
        closed_last_first: list[_Closable] = [self.connections, *self.injectors.all, *self.waiters.values(), self.proxy]
        for closable in closed_last_first:
            stack.push_async_callback(closable.aclose)
        egress.connect_early(origin for login in logins for origin in early_origins(plan, login))

    def _note_read(self, flow: Flow) -> None:
        if flow.stage is Stage.ALLOWED and len(self._plan.logins) > 1:
            origin = flow.request.http.origin
            covering = (each for each in self._plan.logins if any(site.matches(origin) for site in each.sites))
            self._plan.history.sessions_read.update(each.session for each in covering if each.session)

    def _record_fields(self, flow: Flow) -> None:
        """Keep the values that a rule's `record` names, for the event that the gate has just written."""
        if flow.stage in (Stage.ALLOWED, Stage.REFUSED):
            rules = filter(None, [flow.asked.rule, flow.asked.near, *flow.asked.counted])
            if fields := dict.fromkeys(pair for rule in rules for pair in recorded_fields(rule, flow.request)):
                records.add(
                    self._store, self._log.run_id, RECORDED, {"seq": self._log.last_seq, "fields": list(fields)}
                )
