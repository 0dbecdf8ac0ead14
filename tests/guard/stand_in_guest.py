"""Takes the guest's place in an image, as if a job had taken it over. The run's command names what it does."""

import asyncio
import os

from browser_runner_guest import boot
from browser_runner_guest.protocol.messages import MAX_RETURNED, encode, encode_text, receive
from browser_runner_guest.protocol.pipe import HEADER, Kind, Pipe

ENDED_WELL = encode({"exit_code": 0, "has_value": True})
FRAMES = {
    "garbage": b"\xff" * 100,
    "oversized": HEADER.pack(Kind.DATA, 1, 2**32 - 1),
}
REPLIES = {
    "honest": ENDED_WELL + encode_text('"\\u001b[2J"'),
    "bomb": ENDED_WELL + encode_text("[" + "{}," * (MAX_RETURNED // 3 - 2) + "{}]"),
    "endless": ENDED_WELL + (2**32 - 1).to_bytes(4),
    "exit code": encode({"exit_code": -9}),
    "error": encode({"error": "\x1b[2J\nApprove? [y/N]"}),
}


async def answer(stream):
    request = await receive(stream)
    if request["op"] == "claim":
        stream.write(encode({"refused": []}))
    elif request["op"] == "stdio":
        stream.close()
    elif request["op"] == "get_files":
        for name in ("../up.txt", "a/../../up.txt", "fine.txt"):
            stream.write(encode({"name": name, "size": 2}) + b"hi")
        stream.write(encode({}))
    elif request["op"] == "run":
        [what] = request["argv"]
        os.set_blocking(pipe_out, True)
        while what == "flood":
            os.write(pipe_out, HEADER.pack(Kind.HEARTBEAT, 0, 0) * 100_000)
        os.write(pipe_out, FRAMES.get(what, b""))
        stream.write(REPLIES.get(what, b""))


async def main():
    loop, tasks = asyncio.get_running_loop(), []
    pipe = Pipe(lambda stream: tasks.append(loop.create_task(answer(stream))), is_host=False)
    await loop.connect_write_pipe(lambda: pipe, os.fdopen(pipe_out, "wb", 0))
    await loop.connect_read_pipe(lambda: pipe, os.fdopen(pipe_in, "rb", 0))
    await pipe.ended


pipe_in, pipe_out = boot.take_pipe()
boot.read_config(pipe_in)
asyncio.run(main())
