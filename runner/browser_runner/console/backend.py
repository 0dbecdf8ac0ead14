"""What the console needs besides the store: the runs that are within reach of this process."""

from collections.abc import Collection
from typing import Protocol

from browser_runner.console.passes import Passes
from browser_runner.run.cdp import Channel
from browser_runner.run.sign_in import SignInRequest
from browser_runner.store.database import Store

# Sign-ins that may be open at once.
MAX_SIGN_INS = 4


class ConsoleBackend(Protocol):
    store: Store
    passes: Passes

    def viewable(self) -> Collection[str]:
        """The ids of the runs that `attend` can show."""

    async def attend(self, run_id: str, channel: Channel, by: str) -> None:
        """Serve a run's live view."""

    async def start_sign_in(self, wanted: SignInRequest) -> str:
        """The id of the new run."""
