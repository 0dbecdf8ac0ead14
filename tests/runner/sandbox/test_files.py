"""Files in and out, with a real guest and with one that lies."""

import asyncio
import hashlib
import itertools
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from browser_runner.errors import InputError
from browser_runner.sandbox import files, host_files
from browser_runner.sandbox.destinations import write_result
from browser_runner.sandbox.executables import why_executable
from browser_runner_guest.protocol.messages import encode
from browser_runner_guest.protocol.names import numbered_names
from browser_runner_guest.protocol.pipe import ProtocolError
from tests.support.sandbox import claimed, get_files, run

pytestmark = pytest.mark.anyio


def claims(*entries, end=True):
    """What a guest sends: (name or header, content), or a bare header."""
    stream = asyncio.StreamReader()
    for entry in entries:
        header, content = (entry, b"") if isinstance(entry, dict) else entry
        header = header if isinstance(header, dict) else {"name": header}
        stream.feed_data(encode({"size": len(content), **header}) + content)
    stream.feed_data(encode({}) if end else b"")
    stream.feed_eof()
    return stream


async def receive(stream, out, max_bytes=2**20, reserved=()):
    receiver = files.Receiver(out, max_bytes, reserved=reserved)
    await receiver.receive(stream)
    return receiver.outputs


def download(name, content):
    return {"name": name, "from_site": True}, content


def said(outputs):
    return [(problem.kind, problem.outcome) for problem in outputs.problems]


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
        outputs = await get_files(sandbox, tmp_path / "out", admit)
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
    outputs = await receive(claims(*((name, b"from the job") for name in names)), out)
    assert [name for name, _ in outputs.skipped] == refused
    assert tree(tmp_path) == {"outside/kept": b"kept"} | {f"out/{name}": b"from the job" for name in names[-3:]}


@pytest.mark.threat("out-replace")
async def test_a_name_that_a_site_chose_replaces_nothing(tmp_path):
    long = "é" * 125 + ".txt"
    mine = {"a.csv": b"mine", "a (1).csv": b"mine too", "b.tar.gz": b"mine", "policy.toml": b"mine", long: b"mine"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to("nowhere")
    names = ["a.csv", "b.tar.gz", "policy.toml", long, "folder", "link"]
    numbered = ["a (2).csv", "b (1).tar.gz", "policy (1).toml", "é" * 123 + " (1).txt", "folder (1)", "link (1)"]
    for _ in range(2):  # The same download again adds no copy.
        stream = claims(*(download(name, b"site") for name in names))
        outputs = await receive(stream, tmp_path, reserved=[tmp_path / "policy.toml"])
        assert [file.name for file in outputs.copied] == numbered
        assert tree(tmp_path) == mine | dict.fromkeys(numbered, b"site")
        assert said(outputs) == [("file_renamed", "ok")] * len(names)


async def test_the_jobs_own_replacements_are_said_and_spare_what_the_run_has_just_saved(tmp_path):
    for name in ("changed", "same", "report"):
        (tmp_path / name).write_bytes(b"old")
    stream = claims(("changed", b"new"), ("same", b"old"), download("report", b"site"), ("report (1)", b"job"))
    outputs = await receive(stream, tmp_path)
    assert said(outputs) == [("file_replaced", "ok"), ("file_renamed", "ok"), ("file_renamed", "ok")]
    assert str(tmp_path / "changed") in outputs.problems[0].message
    kept = {"same": b"old", "report": b"old", "report (1)": b"site", "report (2)": b"job"}
    assert tree(tmp_path) == {"changed": b"new", **kept}


@given(st.text(min_size=1).filter(lambda name: not host_files.why_unsafe(name) and "/" not in name))
def test_numbered_names_are_distinct_and_as_safe_as_the_first(name):
    _, *names = itertools.islice(numbered_names(name), 12)
    assert len(set(names)) == len(names)
    assert not any(map(host_files.why_unsafe, names))


async def test_what_comes_out_is_private(tmp_path):
    await receive(claims(("shots/page.png", b"content")), tmp_path / "out")
    (result := tmp_path / "result.json").touch(0o644)
    write_result(result, {})
    paths = [tmp_path / "out", *(tmp_path / "out").rglob("*"), result]
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o700, 0o700, 0o600, 0o600]


async def test_without_out_a_lost_download_still_counts_and_dropped_files_are_said():
    lost = {"name": "a.csv", "lost": "failed", "url": "https://user:secret@app.test/export?token=secret"}
    outputs = await receive(claims(lost, ("one", b"1"), ("two", b"2")), None)
    assert said(outputs) == [("download_lost", "incomplete"), ("files_dropped", "ok")]
    assert (outputs.problems[0].site, outputs.problems[0].path) == ("app.test", "/export")
    assert "secret" not in repr(outputs)


async def test_a_file_that_is_cut_short_leaves_the_old_one(tmp_path):
    (tmp_path / "report").write_bytes(b"old")
    stream = asyncio.StreamReader()
    stream.feed_data(encode({"name": "report", "size": 100}) + b"only the beginning")
    stream.feed_eof()
    with pytest.raises(ConnectionError):
        await receive(stream, tmp_path)
    assert tree(tmp_path) == {"report": b"old"}


async def test_counts_and_sizes_are_bounded(tmp_path):
    outputs = await receive(claims({"name": "sparse", "size": 2**20 + 1}), tmp_path)
    assert said(outputs) == [("file_not_copied", "incomplete")]
    assert "10,000 files or 1 MiB" in outputs.problems[0].message
    outputs = await receive(claims(*[{"name": "x", "skipped": "no"}] * 20_000), tmp_path)
    assert len(outputs.skipped) == 10_001
    for size in (-1, "1", True):
        with pytest.raises(ProtocolError):
            await receive(claims({"name": "x", "size": size}), tmp_path)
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


@pytest.mark.threat("in-leak")
def test_only_the_code_of_a_jobs_folder_goes_in(tmp_path, capsys):
    kept = ["job.py", "lib/pages.py", "node_modules/left-pad/data.json", "package.json"]
    left = [".env", "env/pyvenv.cfg", "env/a.py", "node_modules/playwright/a.js", "out/a.js", "auth.json", "key.py"]
    for name in (*kept, *left):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}")
    (tmp_path / "settings.py").symlink_to(".env")
    assert sorted(one.name for one in host_files.collect_modules(tmp_path, [tmp_path / "key.py"])) == kept
    assert "not auth.json, key.py, settings.py. Pass data with --in" in capsys.readouterr().err
