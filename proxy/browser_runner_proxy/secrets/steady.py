"""One read of a stored login for one step of a request, where each part of the step would read it again."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from browser_runner_proxy.secrets.store import LoginStore, Snapshot


class SteadyStore:
    """Within `with store:`, reads give what was read on entering, or what `update` has made of it since.

    Never await inside the block. It then acts as if other runs' changes had come just after it. `check` always asks
    the store itself.
    """

    def __init__(self, store: LoginStore) -> None:
        self._store = store
        self._snapshot: Snapshot | None = None

    def __enter__(self) -> None:
        self._snapshot = self._store.read()

    def __exit__(self, *_: object) -> None:
        self._snapshot = None

    def check(self) -> None:
        self._store.check()

    def read(self) -> Snapshot:
        return self._snapshot or self._store.read()

    def update(self, change: Callable[[Snapshot], Snapshot]) -> Snapshot:
        changed = self._store.update(change)
        if self._snapshot:
            self._snapshot = changed
        return changed

    def refresh_lock(self) -> AbstractAsyncContextManager[object]:
        return self._store.refresh_lock()
