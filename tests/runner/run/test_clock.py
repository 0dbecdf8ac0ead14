import asyncio

import pytest

from browser_runner.run.clock import Clock

pytestmark = pytest.mark.anyio


@pytest.fixture
async def pass_time(monkeypatch):
    loop = asyncio.get_running_loop()
    now = loop.time()
    monkeypatch.setattr(loop, "time", lambda: now)

    async def pass_time(seconds):
        nonlocal now
        now += seconds
        for _ in range(2):
            await asyncio.sleep(0)

    return pass_time


def clock_of(seconds):
    calls = []
    return Clock(seconds, lambda: calls.append("expired"), calls.append), calls


async def test_time_stands_still_until_the_last_hold_ends(pass_time):
    clock, calls = clock_of(10)
    clock.restart()
    await pass_time(6)
    with clock.held():
        with clock.held():
            await pass_time(100)
        await pass_time(100)
    await pass_time(3)
    assert calls == [True, False]
    await pass_time(2)
    assert calls == [True, False, "expired"]


async def test_a_restart_gives_the_whole_time_again_even_during_a_hold(pass_time):
    clock, calls = clock_of(10)
    clock.restart()
    await pass_time(9)
    with clock.held():
        clock.restart()
        await pass_time(100)
    await pass_time(9)
    assert "expired" not in calls
    await pass_time(2)
    assert calls[-1] == "expired"


async def test_the_end_of_a_hold_does_not_start_a_cancelled_clock(pass_time):
    clock, calls = clock_of(10)
    clock.restart()
    with clock.held():
        clock.cancel()
    await pass_time(100)
    assert calls == [True, False]
