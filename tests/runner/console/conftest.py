import asyncio
from contextlib import ExitStack

import httpx
import pytest
from anyio.from_thread import start_blocking_portal

from browser_runner.approvals.approver import QueueApprover, Whose
from browser_runner.audit.log import open_log
from browser_runner.console.local import LocalConsole
from browser_runner.run.spec import RunSpec
from browser_runner.store import runs
from browser_runner.store.ids import new_id
from browser_runner.web.tokens import Role, find_token
from browser_runner_proxy.interfaces import ApprovalRequest
from tests.support.console import chromium, visit  # noqa: F401
from tests.support.stores import sqlite_store  # noqa: F401


class Office:
    """A real console and store, with runs that have no sandbox."""

    def __init__(self, store, stack):
        self.store, self._stack = store, stack
        self.portal = stack.enter_context(start_blocking_portal())
        self.console = stack.enter_context(self.portal.wrap_async_context_manager(LocalConsole(store, RunSpec())))
        self.url = self.console.url
        self.token = find_token(store, Role.APPROVER)
        self.http = stack.enter_context(httpx.Client(base_url=self.url, timeout=60))

    def start_run(self, actor="triager", task="Label new issues", session=None):
        """Its id, its audit log, and a future that is done once it has been asked to stop."""
        run_id = new_id()
        entry = self._stack.enter_context(runs.register(self.store, run_id, actor, session, task))
        log = self._stack.enter_context(open_log(self.store, run_id, actor, session))
        return run_id, log, self._start(entry.wait_for_stop)

    def ask(
        self, run_id, url="https://git.example.com/pay", fields=(), kind="request", actor="triager", task=None, **more
    ):
        """A future of the answer."""
        approver = QueueApprover(
            self.store, run_id, actor, task, None, 300, whose=lambda _: Whose("session gitea", "gitea", "digest")
        )
        return self._start(
            approver.ask, ApprovalRequest(kind, "POST", url, "no rule covers this request", tuple(fields), **more)
        )

    def _start(self, *call):
        future = self.portal.start_task_soon(*call)
        self._stack.callback(self.portal.call, asyncio.sleep, 0.01)
        self._stack.callback(future.cancel)
        return future


@pytest.fixture
def office(sqlite_store):  # noqa: F811
    with ExitStack() as stack:
        yield Office(sqlite_store, stack)
