"""A job's output cannot steer a terminal."""

import asyncio
import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner.errors import RunnerError
from browser_runner.sandbox.async_writer import AsyncWriter
from browser_runner.sandbox.output import ControlFilter, terminal_writer


def filtered(*pieces):
    controls = ControlFilter()
    return b"".join(map(controls.feed, pieces)) + controls.end()


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("\x1b[31mred\x1b[0m\tplain 日本\r\n", "red\tplain 日本\n"),
        ("\x1b]52;c;Y2xpcA==\x07a\x1b]0;title\x1b\\b", "ab"),
        ("refused\rallowed\x08\x9b2J\u202e", "refused\nallowed"),
        ("\x1b]never ended\nnext", "never ended\nnext"),
        ("\x1b\x1b[0m[2J", "[2J"),
    ],
)
def test_sequences_are_removed_wherever_the_stream_is_cut(written, shown):
    data = written.encode()
    assert {filtered(data[:cut], data[cut:]) for cut in range(len(data))} == {shown.encode()}


@pytest.mark.threat("terminal-escape")
@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from([b"\x1b", b"[", b"]", b"\xc2", b"\x9b", b"\r", b"m", b"\x07"]) | st.binary(max_size=4)))
def test_no_control_character_gets_through(pieces):
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", filtered(*pieces).decode())


@pytest.mark.parametrize(("ends", "shown"), [(os.openpty, "a\ufffd".encode()), (os.pipe, b"\x1b[1ma\xff")])
def test_only_a_terminal_is_filtered(ends, shown):
    reader, writer = ends()
    with os.fdopen(reader, "rb", 0) as screen, os.fdopen(writer, "wb") as file:
        asyncio.run(AsyncWriter(file).write(b"\x1b[1ma\xff"))
        assert screen.read(100) == shown


def test_an_outlet_settles_only_once_its_reader_has_taken_everything():
    async def main(screen, writer):
        await writer.write(b"late")
        assert not await writer.settle()
        screen.read(100)
        assert await writer.settle()

    reader, writer = os.pipe()
    with os.fdopen(reader, "rb", 0) as screen, os.fdopen(writer, "wb") as file:
        asyncio.run(main(screen, AsyncWriter(file)))


def test_a_full_disk_is_a_plain_error_and_a_closed_reader_is_none():
    with Path("/dev/full").open("wb") as full, pytest.raises(RunnerError, match="No space left"):
        terminal_writer(full)(b"x")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as file:
        terminal_writer(file)(b"x")
