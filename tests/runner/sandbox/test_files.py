"""Files in and out, with a real guest and with one that lies."""

import asyncio
import hashlib
import os

import pytest

from browser_runner.errors import InputError, RunnerError
from browser_runner.sandbox import files, host_files
from browser_runner.sandbox.executables import why_executable
from browser_runner_guest.protocol.messages import encode
from browser_runner_guest.protocol.pipe import ProtocolError
from tests.support.sandbox import claimed, run

pytestmark = pytest.mark.anyio


def claims(*entries, end=True):
    """What a guest sends: (name, content), or a bare header."""
    stream = asyncio.StreamReader()
    for entry in entries:
        header, content = (entry, b"") if isinstance(entry, dict) else ({"name": entry[0]}, entry[1])
        stream.feed_data(encode({"size": len(content), **header}) + content)
    stream.feed_data(encode({}) if end else b"")
    stream.feed_eof()
    return stream


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.container
async def test_files_go_in_and_only_regular_and_admitted_ones_come_out(tmp_path):
    large = os.urandom(5_000_000)
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/deep/é 1.bin").write_bytes(large)
    (tmp_path / "data/empty").touch()
    tool = tmp_path / "tool"
    tool.write_text("#!/bin/sh\ncp -r in/data out; cd out; ln -s /etc/passwd link; ln -s /etc dir; mkfifo fifo\n")
    tool.chmod(0o755)
    asked = []

    async def admit(name, size, why):
        asked.append((name, size, why))
        return name == "yes"

    async with claimed(harness=False) as sandbox:
        sent = await sandbox.put_files(host_files.collect_inputs([tmp_path / "data", tool]))
        assert (await run(sandbox, ["sh", "-c", "in/tool && cp in/tool out/yes && cp in/tool out/no"])).exit_code == 0
        outputs = await sandbox.get_files(tmp_path / "out", admit=admit)
    assert files.Copied("data/deep/é 1.bin", len(large), hashlib.sha256(large).hexdigest()) in {*sent} & {
        *outputs.copied
    }
    assert tree(tmp_path / "out") == {"data/deep/é 1.bin": large, "data/empty": b"", "yes": tool.read_bytes()}
    assert [name for name, _ in outputs.skipped] == ["dir", "fifo", "link", "no"]
    assert asked == [(name, tool.stat().st_size, "it begins like a script") for name in ("no", "yes")]
    assert [os.access(tmp_path / "out" / name, os.X_OK) for name in ("yes", "data/empty")] == [True, False]


@pytest.mark.threat("out-escape")
async def test_nothing_is_written_outside_out(tmp_path):
    out, outside = tmp_path / "out", tmp_path / "outside"
    for folder in (out / "folder", outside):
        folder.mkdir(parents=True)
    (outside / "kept").write_bytes(b"kept")
    (out / "linked").symlink_to(outside)
    (out / "soft").symlink_to(outside / "kept")
    (out / "hard").hardlink_to(outside / "kept")
    refused = ["../up", f"{outside}/absolute", "a/../../up", "", "a//b", "a\\b", "a\0", "a\x1b[2J", "\udcff", "x" * 256]
    refused += ["linked/kept", "folder", "a/" * 40 + "b", ".git/config"]
    names = [*refused, "soft", "hard", "fine/file"]
    outputs = await files.receive_outputs(claims(*((name, b"from the job") for name in names)), out, None)
    assert [name for name, _ in outputs.skipped] == refused
    assert tree(tmp_path) == {"outside/kept": b"kept"} | {f"out/{name}": b"from the job" for name in names[-3:]}


async def test_a_file_that_is_cut_short_leaves_the_old_one(tmp_path):
    (tmp_path / "report").write_bytes(b"old")
    stream = asyncio.StreamReader()
    stream.feed_data(encode({"name": "report", "size": 100}) + b"only the beginning")
    stream.feed_eof()
    with pytest.raises(ConnectionError):
        await files.receive_outputs(stream, tmp_path, None)
    assert tree(tmp_path) == {"report": b"old"}


async def test_counts_and_sizes_are_bounded(tmp_path):
    with pytest.raises(RunnerError, match="4 GiB"):
        await files.receive_outputs(claims({"name": "sparse", "size": host_files.MAX_BYTES + 1}), tmp_path, None)
    with pytest.raises(RunnerError, match="10,000 files"):
        await files.receive_outputs(claims(*[{"name": "x", "skipped": "no"}] * 10_001), tmp_path, None)
    for size in (-1, "1", True):
        with pytest.raises(ProtocolError):
            await files.receive_outputs(claims({"name": "x", "size": size}), tmp_path, None)
    assert tree(tmp_path) == {}


@pytest.mark.threat("executable-out")
@pytest.mark.parametrize(
    ("name", "head", "executable"),
    [
        ("photo.png", b"\x7fELF\x02", True),
        ("invoice.pdf", b"MZ\x90\0", True),
        ("SETUP.EXE", b"", True),
        ("run.bat. ", b"", True),
        ("a/.vscode/tasks.json", b"{}", True),
        ("photo.png", b"\x89PNG", False),
        ("countries.csv", b"MZ,Mozam", False),
        ("notes.md", b"# Notes", False),
    ],
)
def test_what_counts_as_executable(name, head, executable):
    assert bool(why_executable(name, head, has_mode_bit=False)) is executable
    assert why_executable(name, head, has_mode_bit=True)


@pytest.mark.threat("in-leak")
def test_inputs_that_cannot_go_in_are_named(tmp_path):
    for name in ("a/same", "b/same"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "b/link").symlink_to(tmp_path / "a/same")
    os.mkfifo(tmp_path / "fifo")
    assert [one.name for one in host_files.collect_inputs([tmp_path / "a", tmp_path / "a"])] == ["a/same"]
    for names, cause in [
        (["missing"], "missing: No such file"),
        (["a/same", "b/same"], "would both be in/same"),
        (["b"], "link out of the folder"),
        (["fifo"], "neither a file nor a folder"),
    ]:
        with pytest.raises(InputError, match=cause):
            host_files.collect_inputs([tmp_path / name for name in names])
