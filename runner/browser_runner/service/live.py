"""A run that this service has started, as its routes see it."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from browser_runner.client.connection import error_of
from browser_runner.errors import RunnerError
from browser_runner.run.cdp import Channel
from browser_runner.service.admission import Slots
from browser_runner.service.feed import Feed
from browser_runner.service.policies import OfferedPolicy
from browser_runner.service.wire import MCP_REQUESTS, TextChannel
from browser_runner.service.workers import Worker
from browser_runner.web.refusals import Refusal
from browser_runner_guest.protocol.messages import LARGE_MESSAGE, Message, receive
from browser_runner_guest.protocol.pipe import Stream

WORKER_DIED = {
    "outcome": RunnerError.outcome,
    "exit_code": RunnerError.exit_code,
    "problem": "the service's process for this run died. A write that was under way may have reached its site.",
}


class LiveRun:
    def __init__(self, run_id: str, worker: Worker, feed: Feed, offer: OfferedPolicy | None) -> None:
        self.id = run_id
        self.offer = offer
        self.feed = feed
        self.cdp_key = secrets.token_urlsafe(24)
        self.started_at = time.monotonic()
        self.ended_at: float | None = None
        self.ended = asyncio.Event()
        self.worker = worker
        self.mcp_bodies = Slots(MCP_REQUESTS, f"A browser takes {MCP_REQUESTS} requests at once. Wait for an answer.")

    async def stop(self, why: str = "the run was stopped.") -> None:
        """Returns at once. `ended` is set when the run has ended."""
        (await self.worker.open("stop", why=why)).close()

    async def call(self, op: str, **request: object) -> Message:
        """The reply to one of the worker's operations."""
        async with self.open(op, **request) as (reply, _):
            return reply

    @asynccontextmanager
    async def open(self, op: str, **request: object) -> AsyncIterator[tuple[Message, Stream]]:
        """An operation's first message, and its stream."""
        stream = await self.worker.open(op, **request)
        try:
            reply = None
            with suppress(ConnectionError):
                reply = await receive(stream, LARGE_MESSAGE)
            if reply is None:
                raise Refusal(409, f"Run {self.id} has ended, or its browser has.")
            if "error" in reply:
                raise error_of(reply)
            yield reply, stream
        finally:
            stream.close()

    @asynccontextmanager
    async def cdp(self) -> AsyncIterator[Channel]:
        """A connection to the run's browser. Its messages are checked, but their content is the sandbox's own."""
        async with self.open("cdp") as (_, stream):
            yield TextChannel(stream)
