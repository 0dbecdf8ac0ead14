"""What lets a session's run load its pages sooner: its cache, and connections that are opened ahead."""

import hashlib
from functools import partial
from typing import Self

from browser_runner.errors import RunnerError
from browser_runner.run.own_ports import is_ours
from browser_runner.run.plan import Plan
from browser_runner.store.cache_files import SessionCacheFiles
from browser_runner.store.database import Store
from browser_runner_proxy.gate.cache import Cache
from browser_runner_proxy.http import Origin
from browser_runner_proxy.interfaces import ReportProblem
from browser_runner_proxy.policy.sites import is_local_name, parse_url
from browser_runner_proxy.secrets.store import LoginStore
from browser_runner_proxy.transport.dial import Dialer
from browser_runner_proxy.transport.pool import ConnectionPool

_MAX_EARLY_CONNECTIONS = 4


class Connections:
    """A run's connection pool. That of `preload` is taken over if this run would have dialled just as it did."""

    pool: ConnectionPool

    def __init__(self, plan: Plan, store: Store, report: ReportProblem, preload: Self | None) -> None:
        self._is_kept = False
        self._terms: object = (plan.policy, plan.sessions, plan.pins, plan.extra_ca, plan.client_certificates)
        if preload and preload._terms == self._terms:
            self.pool = preload.pool
            self.pool.report = report
        else:
            self.pool = ConnectionPool(_dialer(plan, store), report)

    def keep(self) -> Self:
        """Leave the idle connections open when the run ends. Each still closes once it has idled too long."""
        self._is_kept = True
        return self

    async def aclose(self) -> None:
        if not self._is_kept:
            await self.pool.aclose()


def open_cache(store: Store, plan: Plan, session: str | None) -> Cache | None:
    """The cache of one of the run's sessions. A client certificate would go with each fill, so its run has none."""
    if plan.spec.no_cache or plan.client_certificates or session is None:
        return None
    # A run that is pointed at another server, or trusts another CA, must not fill the cache for the others.
    context = hashlib.sha256(repr((sorted(plan.pins.items()), plan.extra_ca)).encode()).hexdigest()
    for (epoch,) in store.execute("SELECT epoch FROM sessions WHERE name = ?", session):
        try:
            return Cache(SessionCacheFiles(store.settings.home, store.keys, epoch, context))
        except RunnerError:
            break  # With no folder for it, every file goes the ordinary way.
    return None


def early_origins(plan: Plan, store: LoginStore) -> list[Origin]:
    """The session's HTTPS origins that the run may reach. One whose scheme would be a guess is left out."""
    if not plan.sessions:
        return []
    login = store.read().login
    found = [parse_url(login.start_url)[0]] if login.start_url else []
    for site in login.sites:
        is_https = site.scheme == "https" or (site.port is None and not is_local_name(site.host))
        if is_https and not site.subdomains and site.port != "*":
            found.append(Origin("https", site.host, site.port or 443))
    allowed = [origin for origin in dict.fromkeys(found) if origin.scheme == "https" and plan.policy.allows(origin)]
    return allowed[:_MAX_EARLY_CONNECTIONS]


def _dialer(plan: Plan, store: Store) -> Dialer:
    dialer = Dialer(
        plan.policy,
        pins=plan.pins,
        extra_ca=plan.extra_ca,
        is_ours=partial(is_ours, store.settings.home),
        client_certificates=plan.client_certificates,
    )
    dialer.prepare()
    return dialer
