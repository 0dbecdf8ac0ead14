"""`kill -9` at seeded moments of a run's life, from its start to its clean-up."""

import json
import os
import random
import signal
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from docker.errors import APIError

from tests.support.containers import assert_no_container, containers_made_by, containers_of, engine, owner_of
from tests.support.ledger import WRITER, assert_plain
from tests.support.service import running_service
from tests.support.soak import SEED, trials
from tests.support.waiting import wait_until

WRITES = 25
pytestmark = [pytest.mark.docker, pytest.mark.timeout(180 * trials(1, 50))]


def moments(count, life):
    """One in each of `count` equal parts of the life."""
    chance = random.Random(SEED)
    return [(part + chance.random()) / count * life for part in range(count)]


@contextmanager
def aimed(ledger, moment, life):
    """A kill that is meant for the first half of a run does not miss it, even if this run is much quicker."""
    killed = threading.Event()
    ledger.before_write = lambda number: number == WRITES - 1 and moment < life / 2 and killed.wait(120)
    try:
        yield
    finally:
        killed.set()


def kill_runner(running):
    running.signal(signal.SIGKILL)


def kill_guest(running):
    in_container(running, engine().api.kill)


def kill_chromium(running):
    # The guest's first child.
    command = ["sh", "-c", "until pid=$(grep -Eo '^[0-9]+' /proc/1/task/1/children); do :; done; kill -9 $pid"]
    in_container(running, lambda container: engine().api.exec_start(engine().api.exec_create(container, command)))


def kill_worker(run_id, delay):
    for container in containers_of(run_id):
        with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(owner_of(container))) as worker:
            time.sleep(delay)
            signal.pidfd_send_signal(worker.fileno(), signal.SIGKILL)


def in_container(running, act):
    def live():
        return [one for one in containers_made_by(running.pid) if one["State"] == "running"]

    wait_until(lambda: live() or not running.running, 120)
    for container in live():
        with suppress(APIError):  # It has just ended.
            act(container["Id"])


@pytest.mark.threat("orphan-container")
def test_killing_the_runner_the_guest_or_chromium(ledger, runner):
    began = time.monotonic()
    events = ledger.start(WRITES).wait().check().events
    life, owners, endings = time.monotonic() - began, [], []
    kills = [kill_runner, kill_guest, kill_chromium] * trials(1, 50)
    random.Random(SEED).shuffle(kills)
    for kill, moment in zip(kills, moments(len(kills), life), strict=True):
        with aimed(ledger, moment, life):
            owners.append((running := ledger.start(WRITES)).pid)
            time.sleep(moment)
            kill(running)
        result = running.wait()
        events += result.events
        endings.append((kill.__name__, result.exit_code))
        if result.exit_code == 0:
            assert result.value == WRITES
        elif kill is kill_runner:
            result.check(-signal.SIGKILL)
        else:
            assert_plain(result.check(125).stderr)
            assert result.events[-1]["action"] == "run.end"
        if kill is not kill_runner:
            assert not containers_made_by(running.pid)
    print(sorted({(*ending, endings.count(ending)) for ending in endings}))
    assert any(exit_code for _, exit_code in endings)

    # The next start sweeps up a container that was made but never started.
    last = ledger.start(1).wait().check()
    assert last.value == 1
    wait_until(lambda: not containers_made_by(*owners))
    ledger.assert_sound(events + last.events)
    assert runner("ps", "--json").json == []
    assert "altered" not in runner("audit", "verify").stdout


@pytest.mark.threat("service-crash")
def test_killing_a_services_worker(ledger, runner):
    with running_service(runner, "--pool", 1, *ledger.options) as service:

        def start():
            return service.start(WRITER, args=ledger.arguments(WRITES))["run_id"], time.monotonic()

        def finish(run_id, began):
            ended = service.result(run_id)
            life = time.monotonic() - began
            assert (ended["exit_code"], ended.get("value")) in [(0, WRITES), (125, None)], ended
            assert ended["exit_code"] == 0 or "process for this run died" in ended["problem"], ended
            exit_codes.append(ended["exit_code"])
            assert_no_container(run_id)
            events.extend(map(json.loads, service.approver.get(f"/v1/runs/{run_id}/audit").text.splitlines()))
            return life

        events, exit_codes = [], []
        life = min(finish(*start()) for _ in range(trials(1, 3)))
        for moment in [0, *moments(trials(0, 49), life)]:
            service.wait_warm()  # Else the worker may have no container yet, by which to find it.
            with aimed(ledger, moment, life):
                run_id, began = start()
                kill_worker(run_id, moment)
            finish(run_id, began)
        print(exit_codes)
        assert 125 in exit_codes
        assert service.run(WRITER, args=ledger.arguments(0)).value == 0
        assert service.approver.get("/v1/runs").json() == []
    ledger.assert_sound(events)
