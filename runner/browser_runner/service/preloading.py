"""Which policy's start page a waiting sandbox loads, and which requests may then have that sandbox."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from browser_runner.errors import RunnerError
from browser_runner.policy_tools.load import PolicyDraft
from browser_runner.service.commands import RunCommand
from browser_runner.service.policies import OfferedPolicy, Policies
from browser_runner.sessions.vault import Vault
from browser_runner.store.database import Store

MAX_PRELOAD_AGE = 600.0


@dataclass(frozen=True, slots=True)
class Preload:
    """What a sandbox has seen. Its cache may hold private pages, so it goes only to a run that could load them."""

    policy: str
    draft: PolicyDraft
    # It changes with each sign-in, and when a site is revoked.
    login: object


class Preloads:
    def __init__(self, policies: Policies, store: Store) -> None:
        self._policies = policies
        self._store = store

    def choose(self, others: Sequence[Preload | None]) -> tuple[Preload, OfferedPolicy] | None:
        """The policy that the fewest other sandboxes have loaded."""
        found = [pair for name in self._policies.names() if (pair := self._of_policy(name))]
        return min(found, key=lambda pair: others.count(pair[0]), default=None)

    def is_current(self, preload: Preload) -> bool:
        return (now := self._of_policy(preload.policy)) is not None and now[0] == preload

    def wanted_by(self, command: RunCommand, offer: OfferedPolicy | None) -> Preload | None:
        """The preload that this run may have. The job's tab is told its device only once, at the first load."""
        if offer is None or command.request.allow or command.request.device:
            return None
        return self._of(offer)

    def _of_policy(self, name: str) -> tuple[Preload, OfferedPolicy] | None:
        with suppress(RunnerError):
            offer = self._policies.offer(name)
            return (preload, offer) if (preload := self._of(offer)) else None
        return None

    def _of(self, offer: OfferedPolicy) -> Preload | None:
        """None for several sessions, and for one that has ended, needs a person at hand, or whose runs take turns."""
        if len(offer.sessions) > 1:
            return None
        if not offer.sessions:
            return Preload(offer.name, offer.draft, None)
        with suppress(RunnerError):
            info = Vault(self._store).info(offer.sessions[0])
            if not (info.signed_out_at or info.granted or info.exclusive):
                return Preload(offer.name, offer.draft, (info.signed_in, info.sites))
        return None
