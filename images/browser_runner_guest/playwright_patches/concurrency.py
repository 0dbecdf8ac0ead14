"""Several users of one sync Playwright at a time. Threads would each need a driver of their own."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from greenlet import greenlet  # type: ignore[import-untyped]


def run_side_by_side(api_object: Any, workers: Sequence[Callable[[], None]]) -> None:
    """Run each worker in a greenlet, as Playwright runs event handlers. They take turns at each call of Playwright."""

    def start(worker: Callable[[], None], done: asyncio.Future[None]) -> None:
        def work() -> None:
            try:
                worker()
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        greenlet(work).switch()

    async def run_all() -> None:
        loop = asyncio.get_running_loop()
        ends = [loop.create_future() for _ in workers]
        for worker, done in zip(workers, ends, strict=True):
            loop.call_soon(start, worker, done)
        await asyncio.gather(*ends)

    api_object._sync(run_all())
