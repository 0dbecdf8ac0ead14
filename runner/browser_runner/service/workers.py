"""The service's handle on a worker process.

Each run has a process to itself, so its gate has a core and its faults harm no other run. Workers are forked from a
server that has done the imports and nothing else: no thread, no key, and no data of any client.
"""

import asyncio
import multiprocessing
import socket
import time
from contextlib import suppress
from multiprocessing.process import BaseProcess

from browser_runner.client.connection import error_of
from browser_runner.errors import RunnerError
from browser_runner.service.config import Config
from browser_runner.service.preloading import Preload
from browser_runner.service.wire import HEARTBEAT_INTERVAL
from browser_runner.store.keys import Keys
from browser_runner_guest.protocol.messages import encode, receive
from browser_runner_guest.protocol.pipe import Pipe, Stream

_SILENCE_MEANS_HUNG = 60.0
_TIME_TO_LEAVE = 60.0

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(["browser_runner.service.worker.fork_server"])


def _enter(sock: socket.socket, config: Config, keys: Keys) -> None:
    """Imports here, so that the service's own process does without the proxy."""
    from browser_runner.service.worker.process import main

    main(sock, config, keys)


class Worker:
    """`gone` resolves when the process has exited, with whether it had cleaned up."""

    def __init__(self, config: Config, keys: Keys) -> None:
        self.born_at = time.monotonic()
        self.warm = asyncio.Event()
        self.preload: Preload | None = None
        self.failure: RunnerError | None = None
        self._pipe = Pipe(self._accept, is_host=True)
        self._connected = asyncio.Event()
        self._status: asyncio.Task[bool] | None = None
        self._dismissed = False
        self.gone = asyncio.create_task(self._live(config, keys))

    @property
    def is_usable(self) -> bool:
        return not (self.failure or self._dismissed or self._pipe.ended.done())

    async def open(self, op: str, **request: object) -> Stream:
        await self._connected.wait()
        stream = self._pipe.open()
        stream.write(encode({"op": op, **request}))
        return stream

    def dismiss(self) -> None:
        """Closing the pipe makes it stop its run and remove its sandbox."""
        self._dismissed = True
        if self._connected.is_set():
            self._pipe.close()

    async def _live(self, config: Config, keys: Keys) -> bool:
        try:
            process = await self._fork(config, keys)
        except (OSError, EOFError) as error:
            self.failure = RunnerError(f"The service could not start a worker process: {error}.")
            self._pipe.close()
            return False
        finally:
            self._connected.set()
        if self._dismissed:
            self._pipe.close()
        while not (await asyncio.wait([self._pipe.ended], timeout=HEARTBEAT_INTERVAL))[0]:
            if time.monotonic() - self._pipe.last_heard > _SILENCE_MEANS_HUNG:
                process.kill()
        said_done = await self._status if self._status else False
        return await _exit_code(process) == 0 or said_done

    async def _fork(self, config: Config, keys: Keys) -> BaseProcess:
        ours, theirs = socket.socketpair()
        with theirs:
            await asyncio.get_running_loop().create_connection(lambda: self._pipe, sock=ours)
            process = _FORK_SERVER.Process(target=_enter, args=(theirs, config, keys))
            await asyncio.to_thread(process.start)
        return process

    def _accept(self, stream: Stream) -> None:
        self._status = asyncio.create_task(self._follow(stream))

    async def _follow(self, status: Stream) -> bool:
        with suppress(ConnectionError):
            while "done" not in (message := await receive(status)):
                if "error" in message:
                    self.failure = self.failure or error_of(message)
                else:
                    self.warm.set()
            self._pipe.close()
            return True
        return False


async def _exit_code(process: BaseProcess) -> int | None:
    loop, exited = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(process.sentinel, exited.set)
    killing = loop.call_later(_TIME_TO_LEAVE, process.kill)
    try:
        await exited.wait()
    finally:
        killing.cancel()
        loop.remove_reader(process.sentinel)
    exit_code = process.exitcode
    process.close()
    return exit_code
