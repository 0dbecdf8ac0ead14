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
from browser_runner_guest.downloads import Downloads
from browser_runner_guest.emulation import UnknownName, check_timezone, find_device
from browser_runner_guest.hold import HoldClock
from browser_runner_guest.processes import Harness, Reaper, RelayedProcess
from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import (
    LARGE_MESSAGE,
    MAX_RETURNED,
    Message,
    encode,
    encode_text,
    receive,
    why_too_large,
)
from browser_runner_guest.protocol.pipe import GUEST_WINDOW, Pipe, Stream
from browser_runner_guest.storage import origins_to_fill


def leave(reason: str) -> NoReturn:
    """When PID 1 exits, the kernel kills everything else, and the engine removes the container."""
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)


def _take(name: str, limit: int) -> str | None:
    """Read and delete a file that a job's process may have left for the guest."""
    if not (path := Path(name)).is_file():
        return None
    text = path.read_text(encoding="utf-8")
    path.unlink()
    if why := why_too_large(text, limit):
        raise ValueError(f"what the job returned is too large: {why}. Write it to a file in out/.")
    return text


class Agent:
    def __init__(
        self, config: Message, browser: Browser, downloads: Downloads, reaper: Reaper, harness: Harness | None
    ) -> None:
        self._config = config
        self._downloads = downloads
        self._reaper = reaper
        self._harness = harness
        self._pipe = Pipe(self._accept, is_host=False)
        self._tasks: set[asyncio.Task[None]] = set()
        self._clock = HoldClock()
        self._deadline: float | None = None
        self._rehearsed = False
        self._environment: dict[str, str] = {}
        self._stdio: dict[tuple[int, int], Stream] = {}
        self._browser_exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._use(browser)

    @classmethod
    async def main(
        cls, pipe_in: int, pipe_out: int, config: Message, chromium: boot.Chromium, forked: boot.ForkedHarness | None
    ) -> None:
        loop = asyncio.get_running_loop()
        reaper, downloads = Reaper(), Downloads()
        process = forked and RelayedProcess(forked.child, reaper)
        browser = await Browser.attach(chromium, reaper, downloads)
        harness = None
        if forked and process:
            harness = Harness(process, await asyncio.open_connection(sock=socket.socket(fileno=forked.control)))
        await downloads.listen()
        agent = cls(config, browser, downloads, reaper, harness)
        with suppress(OSError):  # Only for speed.
            fcntl.fcntl(pipe_in, fcntl.F_SETPIPE_SZ, GUEST_WINDOW // 4)
        async with await relay.serve_proxy(agent._pipe):
            await loop.connect_write_pipe(lambda: agent._pipe, os.fdopen(pipe_out, "wb", 0))
            await loop.connect_read_pipe(lambda: agent._pipe, os.fdopen(pipe_in, "rb", 0))
            leave(await agent._watch(config["heartbeat_limit"]))

    async def _watch(self, silence_limit: float) -> str:
        """Wait until the container is to end, and say why.

        A runner that dies closes the pipe. One that is silent may only be suspended, so it has until the deadline.
        """
        while not (await asyncio.wait([self._pipe.ended], timeout=0.5))[0]:
            silence = time.monotonic() - self._pipe.last_heard
            is_silent = silence > silence_limit
            if self._deadline is None:
                is_over = is_silent
            else:
                # A hold that nobody is there to end must not keep the container for ever.
                is_over = self._now() + (silence if is_silent and self._clock.is_held else 0) > self._deadline
            if is_over and is_silent:
                return f"the runner was silent for {silence:.0f} s, as when it is suspended, and its time ran out"
            if is_over:
                return "the deadline passed"
        return "the runner closed the pipe"

    def _now(self) -> float:
        return time.monotonic() - self._clock.elapsed()

    def _use(self, browser: Browser) -> None:
        self._browser = browser
        browser.exited.add_done_callback(self._on_browser_exit)
        self._warm = asyncio.create_task(self._warm_up())

    def _on_browser_exit(self, exited: asyncio.Future[int]) -> None:
        self._browser_exited.set_result(exited.result())

    async def _warm_up(self) -> None:
        await self._browser.up
        if self._harness:
            await self._harness.ask(op="connect")

    async def _restart_browser(self, config: Message) -> None:
        """Chromium takes its zone and language as it starts. Overrides would miss its shared and service workers."""
        await self._warm
        self._browser.exited.remove_done_callback(self._on_browser_exit)
        await self._browser.kill()
        self._config = config
        self._use(await Browser.attach(boot.start_chromium(config), self._reaper, self._downloads))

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
        if await self._browser_exited == 0 and self._browser.up.done():
            await stream.wait_closing()  # A client asked it to close, which is no fault.
        return {"started": self._browser.up.done(), "log": read_log()}

    async def op_ready(self, request: Message, stream: Stream) -> Message:
        await self._warm
        if self._harness and not self._rehearsed:
            self._rehearsed = True
            await self._harness.ask(op="rehearse")
        return {}

    async def op_deadline(self, request: Message, stream: Stream) -> None:
        self._deadline = None if request["seconds"] is None else self._now() + request["seconds"]

    async def op_hold(self, request: Message, stream: Stream) -> None:
        self._clock.hold(request["held"])
        boot.write_file(layout.HOLD_CLOCK, str(self._clock))

    async def op_claim(self, request: Message, stream: Stream) -> Message:
        config = self._config | request["emulation"]
        try:
            check_timezone(config["timezone"])
            device = find_device(config["device"]) if config["device"] else None
        except UnknownName as error:
            return {"bad_input": str(error)}
        if any(config[name] != self._config[name] for name in ("timezone", "locale")):
            await self._restart_browser(config)
        self._environment = request["env"] | {"TZ": config["timezone"]}
        boot.write_file(layout.STATE, json.dumps(request["state"]))
        if device:
            await self._warm  # An idle harness that knew the device would put it on other clients' pages.
            boot.write_file(layout.DEVICE, json.dumps(device))
        if user_agent := device["user_agent"] if device else request["user_agent"]:
            with Path(layout.CHROMIUM_FLAGS).open("a") as flags:
                flags.write(f"--user-agent={user_agent}\n")
        await self._browser.up
        if origins_to_fill(request["state"]):
            await self._warm  # The harness takes the first page that it finds, which must not be the storage's tab.
        refused = await self._browser.storage.load(request["state"])
        await self._browser.prepare_pages(user_agent, device)
        return {"refused": refused[:100]}

    async def op_storage_state(self, request: Message, stream: Stream) -> None:
        state, left_out = await self._browser.storage.save()
        stream.write(encode({"left_out": left_out, "copied": Path(layout.LOGIN_COPIED).exists()}) + encode_text(state))

    async def op_evidence(self, request: Message, stream: Stream) -> Message:
        """A script that fails may have had it saved already, while its own browsers were still there."""
        if not Path(layout.EVIDENCE).exists() and (request["is_running"] or await self._browser.shows_a_page()):
            process = self._start(list(layout.EVIDENCE_COMMAND), dict(os.environ))
            await process.exited
            for fd in process.child[1:]:
                os.close(fd)
        return {"urls": [url[:2000] for url in json.loads(_take(layout.EVIDENCE, LARGE_MESSAGE) or "[]")]}

    async def op_sign_in_pages(self, request: Message, stream: Stream) -> Message:
        return {"urls": await self._browser.sign_in_pages()}

    async def op_finish_downloads(self, request: Message, stream: Stream) -> Message:
        await self._downloads.finish()
        return {}

    async def op_put_files(self, request: Message, stream: Stream) -> Message:
        await files.receive_inputs(stream)
        return {}

    async def op_get_files(self, request: Message, stream: Stream) -> Message:
        for lost in self._downloads.take_lost(final=request["final"]):
            stream.write(encode(lost))
        await files.send_outputs(stream, self._downloads.site_names)
        return {}

    async def op_cdp(self, request: Message, stream: Stream) -> None:
        path = await self._browser.up
        connection = await asyncio.open_connection("127.0.0.1", layout.CDP_PORT)
        stream.write(encode({"path": path}))
        await relay.join(stream, *connection)

    async def op_run(self, request: Message, stream: Stream) -> Message | None:
        """The host has opened the process's stdin, stdout and stderr just before. Ending `stream` kills it."""
        stdio = [self._stdio.pop((request["process"], fd)) for fd in range(3)]
        self._browser.leave_downloads_to_the_job()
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
            if request["each"]:
                boot.write_file(layout.EACH, json.dumps(request["each"]))
            try:
                process = self._start(request["argv"], os.environ | environment)
            except OSError as error:
                stdio[2].write(f"{request['argv'][0]}: {error.strerror}\n".encode())
                for unused in stdio:
                    unused.close()
                return {"exit_code": 127 if isinstance(error, FileNotFoundError) else 126}
        exit_code = await process.attend(*stdio, control=stream)
        if exit_code == 0:
            self._browser.keep_allowing_downloads()
            await self._downloads.finish()
        text = None if exit_code else await value if value else _take(layout.VALUE, MAX_RETURNED)
        stream.write(encode({"exit_code": exit_code, "has_value": text is not None}))
        if text is not None:
            stream.write(encode_text(text))
        return None

    def _start(self, argv: list[str], environment: dict[str, str]) -> RelayedProcess:
        program = argv[0] if "/" in argv[0] else shutil.which(argv[0], path=environment["PATH"])
        if program is None:
            raise FileNotFoundError(errno.ENOENT, "no such command in the sandbox")
        return RelayedProcess(boot.start([program, *argv[1:]], environment), self._reaper)
