"""Clean-up that cancellation cannot cut short."""

import asyncio
import sys
from collections.abc import Awaitable
from contextlib import nullcontext


async def shielded[T](work: Awaitable[T]) -> T:
    """Wait for the work however often the caller is cancelled meanwhile, and only then pass the cancellation on."""
    future = asyncio.ensure_future(work)
    cancelled: asyncio.CancelledError | None = None
    # A caller under anyio would be cancelled again at each turn of the loop. Others are spared its import.
    anyio = sys.modules.get("anyio")
    with anyio.CancelScope(shield=True) if anyio else nullcontext():
        while not future.done():
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError as error:
                cancelled = error
    if cancelled:
        raise cancelled from (None if future.cancelled() else future.exception())
    return future.result()
