"""Receives a request's whole body, since nothing is sent before all of it is judged. A large one goes to disk."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.parsing.bodies import MAX_READ
from browser_runner_proxy.transport.interfaces import ByteChannel, Malformed
from browser_runner_proxy.transport.limits import MemoryBudget, Share

# For all of a run's uploads that are under way, and so for each.
MAX_ON_DISK = 4 * 1024**3
_PIECE = 1024 * 1024
_BEST_COMPRESSION = 1032


class Spool:
    """A body in a temporary file that has no name. It is encrypted, with a key that only this object has."""

    def __init__(self, folder: Path | None) -> None:
        self.size = 0
        self._cipher = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16)))
        self._encryptor = self._cipher.encryptor()
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def append(self, data: bytes | bytearray) -> None:
        self._file.write(self._encryptor.update(data))
        self._file.flush()
        self.size += len(data)

    def chunks(self) -> Iterator[bytes]:
        decryptor = self._cipher.decryptor()
        for offset in range(0, self.size, _PIECE):
            yield decryptor.update(os.pread(self._file.fileno(), _PIECE, offset))

    def close(self) -> None:
        self._file.close()


class RequestBody:
    """A request's body, in memory or on disk.

    After `receive`, `data` is the body; or, where `spool` has the body, its first MiB.
    """

    def __init__(self, memory: MemoryBudget, disk: MemoryBudget, folder: Path | None) -> None:
        self._folder = folder
        self.data = b""
        self.spool: Spool | None = None
        self._memory = memory
        self._in_memory, self._on_disk = Share(memory), Share(disk)

    async def receive(self, client: ByteChannel, head_size: int, *, declared: int, is_compressed: bool) -> None:
        """`declared` is the Content-Length, or 0. Raises Malformed past a limit."""
        if declared > MAX_ON_DISK:
            raise _too_large()
        # A compressed body is also held unpacked, once it is parsed.
        growth = _BEST_COMPRESSION if is_compressed else 0
        body = bytearray()
        self._hold(head_size)
        while chunk := await client.read():
            body += chunk
            if len(body) >= _PIECE and (max(declared, len(body)) > MAX_READ or self._memory.is_half_used):
                self._hold(head_size + 3 * _PIECE)
                self.data = bytes(body[:_PIECE])
                return await self._spool_rest(client, body)
            self._hold(head_size + len(body) + min(len(body) * growth, MAX_READ))
        self.data = bytes(body)
        return None

    def close(self) -> None:
        self._in_memory.close()
        self._on_disk.close()
        if self.spool:
            self.spool.close()

    def _hold(self, size: int) -> None:
        if not self._in_memory.resize(size):
            limit = f"{self._memory.limit >> 20} MiB of memory"
            raise Malformed(f"the requests that are under way are too large (the limit is {limit})", Reason.TOO_LARGE)

    async def _spool_rest(self, client: ByteChannel, pending: bytearray) -> None:
        await self._write(pending)
        while chunk := await client.read():
            pending += chunk
            if len(pending) >= _PIECE:
                await self._write(pending)
        await self._write(pending)

    async def _write(self, pending: bytearray) -> None:
        if not self._on_disk.resize(self._on_disk.size + len(pending)):
            raise _too_large()
        try:
            self.spool = self.spool or Spool(self._folder)
            await asyncio.to_thread(self.spool.append, pending)
        except OSError as error:
            why = f"the request's body cannot be kept in the state folder while it is judged ({error.strerror})"
            raise Malformed(why, Reason.TOO_LARGE) from None
        pending.clear()


def _too_large() -> Malformed:
    limit = f"{MAX_ON_DISK >> 20:,} MiB, for all uploads that are under way"
    return Malformed(f"the request's body is too large (the limit is {limit})", Reason.TOO_LARGE)
