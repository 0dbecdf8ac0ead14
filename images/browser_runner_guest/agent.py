"""The guest's answers to the host's requests, and the conditions on which it ends the container."""

import asyncio
import errno
import fcntl
import json
import os
import shutil
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from browser_runner_guest import boot, files, relay
from browser_runner_guest.browser import Browser, read_log
from browser_runner_guest.hold import HoldClock
from browser_runner_guest.processes import Harness, Process, Reaper, pipe_reader, pipe_writer
from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import (
    LARGE_MESSAGE,
    MAX_STORAGE,
    Message,
    encode,
    encode_text,
    receive,
    why_too_large,
)
from browser_runner_guest.protocol.pipe import GUEST_WINDOW, Pipe, Stream


def leave(reason: str) -> NoReturn:
    """When PID 1 exits, the kernel kills everything else, and the engine removes the container."""
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)


class Agent:
    def __init__(self, browser: Browser, exited: asyncio.Future[int], reaper: Reaper, harness: Harness | None) -> None:
        self._browser_exited = exited
        self._browser = browser
        self._reaper = reaper
        self._harness = harness
        self._pipe = Pipe(self._accept, is_host=False)
        self._tasks: set[asyncio.Task[None]] = set()
        self._clock = HoldClock()
        self._deadline = float("inf")
        self._rehearsed = False
        self._environment: dict[str, str] = {}
        self._stdio: dict[tuple[int, int], Stream] = {}
        self._listening = asyncio.create_task(browser.listen())
        self._browser_up = asyncio.create_task(browser.set_up())
        self._warm = asyncio.create_task(self._warm_up())

    @classmethod
    async def main(
        cls, pipe_in: int, pipe_out: int, browser: boot.Browser, forked: boot.Harness | None, patience: float
    ) -> None:
        """`patience` is how long the host may be silent."""
        loop = asyncio.get_running_loop()
        reaper = Reaper()
        exited = reaper.watch(browser.pid)
        harness = None
        if forked:
            process = Process(forked.child, reaper)
            harness = Harness(process, await asyncio.open_connection(sock=socket.socket(fileno=forked.control)))
        devtools = await pipe_reader(browser.replies, LARGE_MESSAGE), await pipe_writer(browser.commands)
        agent = cls(Browser(*devtools), exited, reaper, harness)
        with suppress(OSError):
            fcntl.fcntl(pipe_in, fcntl.F_SETPIPE_SZ, GUEST_WINDOW // 4)
        async with await relay.serve_proxy(agent._pipe):
            await loop.connect_write_pipe(lambda: agent._pipe, os.fdopen(pipe_out, "wb", 0))
            await loop.connect_read_pipe(lambda: agent._pipe, os.fdopen(pipe_in, "rb", 0))
            leave(await agent._watch(patience))

    async def _watch(self, patience: float) -> str:
        while not (await asyncio.wait([self._pipe.ended], timeout=0.5))[0]:
            if time.monotonic() - self._pipe.last_heard > patience:
                return f"the runner was silent for {patience:g} s"
            if self._now() > self._deadline:
                return "the deadline passed"
        return "the runner closed the pipe"

    def _now(self) -> float:
        return time.monotonic() - self._clock.elapsed()

    async def _warm_up(self) -> None:
        await self._browser_up
        if self._harness:
            await self._harness.ask(op="connect")

    def _accept(self, stream: Stream) -> None:
        task = asyncio.create_task(self._answer(stream))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, stream: Stream) -> None:
        try:
            request = await receive(stream, 4 * LARGE_MESSAGE)
            if request["op"] == "stdio":
                self._stdio[request["process"], request["fd"]] = stream
                return
            handler: Callable[[Message, Stream], Awaitable[Message | None]] = getattr(self, f"op_{request['op']}")
            if (reply := await handler(request, stream)) is not None:
                stream.write(encode(reply))
        except ConnectionError:
            stream.abort()
        except Exception as error:
            stream.write(encode({"error": f"{type(error).__name__}: {error}"[-4000:]}))
        stream.close()

    async def op_watch_browser(self, request: Message, stream: Stream) -> Message:
        if await self._browser_exited == 0 and self._browser_up.done():
            await stream.wait_closing()  # A client asked it to close, which is no fault.
        return {"started": self._browser_up.done(), "log": read_log()}

    async def op_ready(self, request: Message, stream: Stream) -> Message:
        await self._warm
        if self._harness and not self._rehearsed:
            self._rehearsed = True
            await self._harness.ask(op="rehearse")
            self._browser.visited.clear()
        return {}

    async def op_deadline(self, request: Message, stream: Stream) -> None:
        self._deadline = float("inf") if request["seconds"] is None else self._now() + request["seconds"]

    async def op_hold(self, request: Message, stream: Stream) -> None:
        self._clock.hold(request["held"])
        boot.write_file(layout.HOLD_CLOCK, str(self._clock))

    async def op_claim(self, request: Message, stream: Stream) -> Message:
        state = request["state"]
        self._environment = request["env"]
        boot.write_file(layout.STATE, json.dumps(state))
        await self._browser_up
        if request["user_agent"]:
            await self._browser.use_user_agent(request["user_agent"])
        if origins := [one for one in state.get("origins", ()) if one.get("localStorage") or one.get("indexedDB")]:
            self._browser.visited.update(origin["origin"] for origin in origins)
            await self._warm
            if self._harness:
                await self._harness.ask(op="load_storage", origins=origins)
            else:
                await self._run_storage("load", origins)
        # Cookies come second, because loading the origins clears them.
        return {"refused": (await self._browser.add_cookies(state.get("cookies", [])))[:100]}

    async def op_storage_state(self, request: Message, stream: Stream) -> None:
        state = (await self._run_storage("save", sorted(self._browser.visited))).decode()
        why = why_too_large(state, MAX_STORAGE)
        stream.write(encode({"too_large": why}) if why else encode({}) + encode_text(state))

    async def _run_storage(self, action: str, given: object) -> bytes:
        child = boot.start([layout.PYTHON, "-I", "-m", "browser_runner_guest.storage", action], os.environ)
        exited = self._reaper.watch(child.pid)
        stdin = await pipe_writer(child.stdin)
        stdin.write(json.dumps(given).encode())
        stdin.close()
        stdout, stderr = await pipe_reader(child.stdout), await pipe_reader(child.stderr)
        output, errors = await asyncio.gather(stdout.read(), stderr.read())
        if await exited:
            raise ChildProcessError(errors.decode(errors="replace")[-2000:])
        return output

    async def op_put_files(self, request: Message, stream: Stream) -> Message:
        await files.receive_inputs(stream)
        return {}

    async def op_get_files(self, request: Message, stream: Stream) -> Message:
        await files.send_outputs(stream, self._browser.downloads.unfinished())
        return {}

    async def op_cdp(self, request: Message, stream: Stream) -> None:
        path = await self._browser_up
        connection = await asyncio.open_connection("127.0.0.1", layout.CDP_PORT)
        stream.write(encode({"path": path}))
        await relay.join(stream, *connection)

    async def op_run(self, request: Message, stream: Stream) -> Message | None:
        """The host has opened the process's stdin, stdout and stderr just before. Ending `stream` kills it."""
        stdio = [self._stdio.pop((request["process"], fd)) for fd in range(3)]
        if request["source"] is not None:
            Path(request["path"]).write_text(request["source"], encoding="utf-8")
        environment = self._environment | {layout.SCRIPT_VARIABLE: "trace" if request["trace"] else "plain"}
        value = None
        if request["form"] in ("sync", "async"):
            await self._warm
            if not self._harness:
                raise LookupError("a run(page) job needs a sandbox that was launched with a harness")
            process = self._harness.process
            value = asyncio.create_task(self._harness.run(**request, env=self._environment))
            self._harness = None
        else:
            try:
                process = self._start(request["argv"], os.environ | environment)
            except OSError as error:
                stdio[2].write(f"{request['argv'][0]}: {error.strerror}\n".encode())
                for unused in stdio:
                    unused.close()
                return {"exit_code": 127 if isinstance(error, FileNotFoundError) else 126}
        exit_code = await process.attend(*stdio, control=stream)
        if exit_code == 0:
            await self._browser.downloads.finish()
        text = await value if value and not exit_code else None
        stream.write(encode({"exit_code": exit_code, "has_value": text is not None}))
        if text is not None:
            stream.write(encode_text(text))
        return None

    def _start(self, argv: list[str], environment: dict[str, str]) -> Process:
        program = argv[0] if "/" in argv[0] else shutil.which(argv[0], path=environment["PATH"])
        if program is None:
            raise FileNotFoundError(errno.ENOENT, "no such command in the sandbox")
        return Process(boot.start([program, *argv[1:]], environment), self._reaper)
