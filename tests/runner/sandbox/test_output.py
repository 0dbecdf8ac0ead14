"""A job's output cannot steer a terminal."""

import asyncio
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner.sandbox.output import ControlFilter, terminal_sink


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


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from([b"\x1b", b"[", b"]", b"\xc2", b"\x9b", b"\r", b"m", b"\x07"]) | st.binary(max_size=4)))
def test_no_control_character_gets_through(pieces):
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", filtered(*pieces).decode())


@pytest.mark.parametrize(("is_terminal", "shown"), [(True, "a\ufffd".encode()), (False, b"\x1b[1ma\xff")])
def test_only_a_terminal_is_filtered(is_terminal, shown):
    file = io.BytesIO()
    file.isatty = lambda: is_terminal
    asyncio.run(terminal_sink(file)(b"\x1b[1ma\xff"))
    assert file.getvalue() == shown
