"""The guest's children, and the orphans that fall to PID 1."""

import array
import asyncio
import fcntl
import os
import signal
import socket
import termios
from contextlib import suppress

from browser_runner_guest.boot import Child
from browser_runner_guest.protocol.messages import MAX_RETURNED, Message, copy, encode, receive, receive_text
from browser_runner_guest.protocol.pipe import MAX_FRAME, Stream


class Reaper:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._watched: dict[int, asyncio.Future[int]] = {}
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)

    def watch(self, pid: int) -> asyncio.Future[int]:
        """The exit code, as a shell gives it. Call this before yielding to the loop, or the child may be missed."""
        exited = self._watched[pid] = self._loop.create_future()
        self._loop.call_soon(self._reap)
        return exited

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if (exited := self._watched.pop(ended[0], None)) and not exited.done():
                    code = os.waitstatus_to_exitcode(ended[1])
                    exited.set_result(code if code >= 0 else 128 - code)


class RelayedProcess:
    def __init__(self, child: Child, reaper: Reaper) -> None:
        self.child = child
        self.exited = reaper.watch(child.pid)

    async def attend(self, stdin: Stream, stdout: Stream, stderr: Stream, *, control: Stream) -> int:
        """Connect the process to three streams until it ends. Whatever it left running ends with it."""
        feeding = asyncio.create_task(_feed(stdin, self.child.stdin))
        killing = asyncio.create_task(self._kill_at_end_of(control))
        try:
            await asyncio.gather(self._relay(self.child.stdout, stdout), self._relay(self.child.stderr, stderr))
            return await asyncio.shield(self.exited)
        finally:
            feeding.cancel()
            killing.cancel()
            self.kill()

    async def _kill_at_end_of(self, control: Stream) -> None:
        with suppress(ConnectionError):
            await control.read()
        self.kill()

    def kill(self) -> None:
        with suppress(OSError):
            os.killpg(self.child.pid, signal.SIGKILL)

    async def _relay(self, fd: int, stream: Stream) -> None:
        """Stops at the exit and not at EOF, which a background child could put off for ever."""
        try:
            with suppress(ConnectionError):
                while not self.exited.done():
                    if await self._readable(fd):
                        if not (data := os.read(fd, MAX_FRAME)):
                            break
                        stream.write(data)
                        await stream.drain()
                stream.write(os.read(fd, _bytes_waiting(fd)))
        finally:
            os.close(fd)
            stream.close()

    async def _readable(self, fd: int) -> bool:
        loop = asyncio.get_running_loop()
        readable = loop.create_future()
        loop.add_reader(fd, lambda: None if readable.done() else readable.set_result(None))
        try:
            await asyncio.wait([readable, self.exited], return_when=asyncio.FIRST_COMPLETED)
        finally:
            loop.remove_reader(fd)
        return readable.done()


class Harness:
    """The guest's handle on harness.py."""

    def __init__(self, process: RelayedProcess, control: tuple[asyncio.StreamReader, asyncio.StreamWriter]) -> None:
        self.process = process
        self._reader, self._writer = control
        self._turn = asyncio.Lock()

    async def ask(self, **request: object) -> Message:
        try:
            async with self._turn:
                self._writer.write(encode(request))
                return await receive(self._reader)
        except ConnectionError:
            await self.process.exited
            raise ChildProcessError(os.read(self.process.child.stderr, 65536).decode()[-2000:]) from None

    async def run(self, **request: object) -> str | None:
        """What the job returned, as JSON."""
        # A process that the job forked could keep the socket open for ever. What was sent can still be read.
        control = self._writer.get_extra_info("socket")
        self.process.exited.add_done_callback(lambda _: _stop_receiving(control))
        with suppress(ConnectionError):
            async with self._turn:
                self._writer.write(encode(request))
                return await receive_text(self._reader, MAX_RETURNED)
        return None


def _stop_receiving(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RD)


def _bytes_waiting(fd: int) -> int:
    count = array.array("i", [0])
    fcntl.ioctl(fd, termios.FIONREAD, count)
    return count[0]


async def _feed(stream: Stream, fd: int) -> None:
    writer = await pipe_writer(fd)
    try:
        with suppress(ConnectionError):
            await copy(stream, writer)
    finally:
        writer.close()
        stream.close()


async def pipe_reader(fd: int, limit: int = MAX_FRAME) -> asyncio.StreamReader:
    reader = asyncio.StreamReader(limit)
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(fd, "rb", 0)
    )
    return reader


async def pipe_writer(fd: int) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), os.fdopen(fd, "wb", 0)
    )
    return asyncio.StreamWriter(transport, protocol, None, loop)
