"""What a client or a job can make the service hold."""

import asyncio
import json
import os

import pytest

from browser_runner.service import feed
from browser_runner.service.disk import OUTPUTS_KEPT, Disk, served_outputs
from browser_runner.service.wire import PIECE
from browser_runner.store.retention import output_folder
from browser_runner.web.refusals import Refusal, without_places
from tests.support.stores import sqlite_store  # noqa: F401

pytestmark = pytest.mark.anyio


async def flood(events):
    for _ in range(40):
        await events.add({"type": "stdout", "text": "x" * 2**20})
    await events.add({"type": "end"})


async def types(lines):
    pieces = [piece async for piece in lines]
    assert max(map(len, pieces)) <= PIECE  # All that a stalled reader can make the service hold.
    return [json.loads(line)["type"] for line in b"".join(pieces).splitlines()]


@pytest.mark.threat("service-memory")
async def test_output_waits_for_the_client_that_owns_the_run():
    events = feed.Feed(has_owner=True)
    flooding = asyncio.create_task(flood(events))
    await asyncio.sleep(0)
    assert not flooding.done()
    assert events.size < feed.MAX_BYTES + 2**21
    assert await types(events.read(is_owner=True)) == ["stdout"] * 40 + ["end"]


async def test_output_that_nobody_reads_is_dropped_and_the_gap_is_told():
    await flood(events := feed.Feed(has_owner=False))
    assert await types(events.read()) == ["gap", "stdout", "stdout", "stdout", "end"]


def test_a_full_disk_refuses_and_is_freed_by_time_but_files_in_use_stay(sqlite_store):  # noqa: F811
    disk, served = Disk(sqlite_store, limit=10), served_outputs(sqlite_store, "run")
    of_the_python_api = output_folder(sqlite_store, "other") / "out"
    for folder in (served, of_the_python_api):
        folder.mkdir(parents=True)
        (folder / "file").write_bytes(bytes(10))
    with disk.input_folder() as folder:
        (folder / "0").touch()
        disk.sweep()
        assert (folder / "0").exists()
    with pytest.raises(Refusal, match="--max-disk"):
        disk.check_room()
    past = served.stat().st_mtime - OUTPUTS_KEPT - 1
    for folder in (served, of_the_python_api, of_the_python_api.parent):
        os.utime(folder, (past, past))
    disk.sweep()
    disk.check_room()
    assert not served.parent.exists()
    assert (of_the_python_api / "file").exists()


def test_empty_files_count_against_the_disk_too(sqlite_store):  # noqa: F811
    disk, folder = Disk(sqlite_store, limit=10_000), served_outputs(sqlite_store, "run") / "folder"
    folder.mkdir(parents=True)
    disk.count_outputs("run")
    disk.check_room()
    for name in "ab":
        (folder / name).touch()
    disk.count_outputs("run")
    with pytest.raises(Refusal, match="--max-disk"):
        disk.check_room()


@pytest.mark.threat("server-files")
def test_the_servers_places_are_kept_from_clients():
    text = "--out /srv/state/run-outputs/1: out/a.txt at unix:///run/d.sock, postgresql://db/x, see https://a.test/b"
    hidden = "(on the server)"
    assert without_places(text) == f"--out {hidden}: out/a.txt at {hidden} {hidden} see https://a.test/b"
