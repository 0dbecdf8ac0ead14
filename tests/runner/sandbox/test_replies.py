"""The host's requests, answered by a guest that the test plays."""

import asyncio
import socket

import pytest

from browser_runner.sandbox import sandbox as module
from browser_runner.sandbox.sandbox import Sandbox, SandboxLost
from browser_runner_guest.protocol.messages import encode, encode_text, receive
from browser_runner_guest.protocol.pipe import Pipe

pytestmark = pytest.mark.anyio


class Guest:
    """A launch whose guest sends the given bytes for each operation, and is silent on any other."""

    def __init__(self, **replies):
        self._replies = replies
        self._tasks = []

    async def connect(self, pipe):
        ours = Pipe(lambda stream: self._tasks.append(asyncio.create_task(self._answer(stream))), is_host=False)
        for end, sock in zip((pipe, ours), socket.socketpair(), strict=True):
            await asyncio.get_running_loop().create_connection(lambda end=end: end, sock=sock)

    async def _answer(self, stream):
        stream.write(self._replies.get((await receive(stream))["op"], b""))

    def last_words(self):
        return ""

    def discard(self):
        pass


async def test_a_browser_that_never_starts_ends_the_sandbox(monkeypatch):
    monkeypatch.setattr(module, "START_LIMIT", 0.05)
    async with Sandbox.open(Guest()) as sandbox:
        with pytest.raises(SandboxLost, match="did not start"):
            await sandbox.claim(on_connection=None)


@pytest.mark.threat("hostile-guest")
async def test_storage_is_measured_before_it_is_parsed():
    problems = []

    async def saved(reply):
        async with Sandbox.open(Guest(storage_state=reply)) as sandbox:
            return await sandbox.storage_state(problems.append)

    assert await saved(encode({"left_out": []}) + encode_text(f'{{"a": "{"," * 2_000_000}"}}')) == {
        "a": "," * 2_000_000
    }
    await saved(encode({"left_out": [{"origin": "o", "store": "\x1b[2J", "why": "too long"}]}) + encode_text("{}"))
    assert [problem.message for problem in problems] == [
        "\\x1b[2J of o was not saved: too long. The other stores were."
    ]
    with pytest.raises(SandboxLost, match="1,000,000 values"):
        await saved(encode({"left_out": []}) + encode_text('{"a": [' + "{}," * 600_000 + "{}]}"))
    with pytest.raises(SandboxLost, match="no valid state"):
        await saved(encode({"left_out": []}) + encode_text("[]"))
