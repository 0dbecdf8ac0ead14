"""A worker process starts a pending sandbox, waits for one command, runs it, and removes the sandbox.

Whenever the pipe to the service closes, the run is stopped, so a service that crashes leaves nothing running.
"""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from browser_runner.errors import RunnerError, SignInNeeded, as_runner_error
from browser_runner.mcp.options import McpOptions
from browser_runner.run.head_start import Connections
from browser_runner.run.pending import PendingSandbox, prestart_sandbox
from browser_runner.run.plan import Plan
from browser_runner.sandbox.sandbox import Sandbox, SandboxLost
from browser_runner.service.commands import RunCommand, plan_command
from browser_runner.service.config import Config
from browser_runner.service.policies import OfferedPolicy
from browser_runner.service.stderr import drop_what_cannot_be_logged
from browser_runner.service.wire import HEARTBEAT_INTERVAL, error_message, unpack
from browser_runner.service.worker.served_agent import ServedAgent
from browser_runner.service.worker.served_run import ServedRun
from browser_runner.service.worker.start_page import load_start_page
from browser_runner.store.database import Store
from browser_runner.store.keys import Keys
from browser_runner_guest.protocol.messages import LARGE_MESSAGE, encode, receive
from browser_runner_guest.protocol.pipe import Pipe, Stream


def main(sock: socket.socket, config: Config, keys: Keys) -> None:
    os.setsid()  # Ctrl-C is for the service, which ends its runs in order.
    drop_what_cannot_be_logged()
    asyncio.run(_Process(config, keys).live(sock))


class _Process:
    def __init__(self, config: Config, keys: Keys) -> None:
        self._config = config
        self._keys = keys
        self._commands: asyncio.Queue[tuple[RunCommand, OfferedPolicy | None, Stream] | None] = asyncio.Queue()
        self._served: ServedRun | ServedAgent | None = None
        self._may_rehearse = asyncio.Event()
        self._is_needed = asyncio.Event()
        self._to_preload: OfferedPolicy | None = None
        self._connections: Connections | None = None
        self._is_leaving = False
        self._tasks: set[asyncio.Task[Any]] = set()

    async def live(self, sock: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._pipe = pipe = Pipe(self._accept, is_host=False)
        await loop.create_connection(lambda: pipe, sock=sock)
        pipe.ended.add_done_callback(self._leave)
        loop.add_signal_handler(signal.SIGTERM, self._leave)
        self._status = pipe.open()
        self._tasks.add(asyncio.create_task(self._beat()))
        try:
            await self._own_a_sandbox()
        except Exception as error:
            self._status.write(encode(error_message(as_runner_error(error))))
        self._status.write(encode({"done": True}))
        await asyncio.wait([pipe.ended], timeout=HEARTBEAT_INTERVAL)

    async def _own_a_sandbox(self) -> None:
        # These are in the operator's spec already. RUNNER_SESSION must not reach an approver's own run.
        settings = replace(self._config.settings, session=None, actor=None, approvals=None)
        with (
            prestart_sandbox(settings, self._config.spec.image, None, harness=True) as pending,
            Store.open(settings) as store,
        ):
            store.keys = self._keys
            async with Sandbox.open(pending.launch) as sandbox:
                if accepted := await self._wait_for_command(store, pending, sandbox):
                    await self._serve(*accepted, store, replace(pending, opened=sandbox, connections=self._connections))
            if self._served:
                await self._served.finish_telling()

    async def _serve(
        self,
        command: RunCommand,
        offer: OfferedPolicy | None,
        get_plan: Callable[[], Plan],
        stream: Stream,
        store: Store,
        pending: PendingSandbox,
    ) -> None:
        if command.browser and offer:
            self._served = ServedAgent(command, offer.spec, get_plan, stream, store, pending)
            await self._served.serve()
        else:
            self._served = ServedRun(command, stream)
            await self._served.serve(get_plan(), store, pending)

    async def _wait_for_command(
        self, store: Store, pending: PendingSandbox, sandbox: Sandbox
    ) -> tuple[RunCommand, OfferedPolicy | None, Callable[[], Plan], Stream] | None:
        """A refused command has not touched the sandbox, which goes on waiting."""
        sandbox.lost.add_done_callback(lambda _: self._commands.put_nowait(None))
        warming = asyncio.create_task(self._warm(store, replace(pending, opened=sandbox)))
        try:
            while waiting := await self._commands.get():
                command, offer, stream = waiting
                get_plan = cache(partial(plan_command, command, offer, self._config, store, pending.run_id))
                try:
                    # An agent's browser opens without its login, and each call says so until a person has signed in.
                    with suppress(SignInNeeded) if command.browser else nullcontext():
                        plan = get_plan()
                        if command.browser:
                            McpOptions.of(
                                replace(plan, spec=replace(plan.spec, policy=None)), confirm=command.browser.confirm
                            )
                except RunnerError as error:
                    stream.write(encode(error_message(error)))
                    stream.close()
                    continue
                if self._may_rehearse.is_set():
                    self._is_needed.set()
                    await warming
                    await sandbox.ready()  # One that has just died fails here, and the service takes another.
                return None if self._is_leaving else (command, offer, get_plan, stream)
            if sandbox.lost.done():
                raise SandboxLost(sandbox.lost.result())
            return None
        finally:
            warming.cancel()
            await asyncio.wait([warming])

    async def _warm(self, store: Store, pending: PendingSandbox) -> None:
        assert pending.opened
        await self._may_rehearse.wait()
        try:
            await pending.opened.ready()
            if self._to_preload:
                self._connections = await load_start_page(self._to_preload, store, pending, self._is_needed)
            self._status.write(encode({"warm": True}))
        except Exception as error:
            self._is_leaving = True  # Half a preload may be left in it, so it serves no command.
            self._status.write(encode(error_message(as_runner_error(error))))
            self._commands.put_nowait(None)

    def _accept(self, stream: Stream) -> None:
        self._tasks.add(task := asyncio.create_task(self._answer(stream)))
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, stream: Stream) -> None:
        with suppress(ConnectionError):
            request = await receive(stream, 2 * LARGE_MESSAGE)
            if request["op"] == "run":
                self._commands.put_nowait(
                    (RunCommand.model_validate(request["command"]), unpack(request["offer"]), stream)
                )
            elif request["op"] == "rehearse":
                self._to_preload = unpack(request["preload"])
                self._may_rehearse.set()
                stream.close()
            elif self._served:
                await self._served.answer(request, stream)
            else:
                stream.abort()

    async def _beat(self) -> None:
        while True:
            self._pipe.heartbeat()
            await asyncio.sleep(HEARTBEAT_INTERVAL)

    def _leave(self, *_: object) -> None:
        self._is_leaving = True
        self._commands.put_nowait(None)
        if self._served:
            self._served.leave()
