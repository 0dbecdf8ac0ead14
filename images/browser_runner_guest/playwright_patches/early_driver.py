"""Playwright's node driver is started before Playwright is imported, and then handed to it."""

import asyncio
import types
from typing import Any

from browser_runner_guest.processes import pipe_reader, pipe_writer


def adopt_driver(stdin_fd: int, stdout_fd: int) -> None:
    """Give Playwright the running driver in place of the next process that it asks for."""
    create = asyncio.create_subprocess_exec

    async def adopt(*_: Any, **__: Any) -> Any:
        asyncio.create_subprocess_exec = create
        stdin, stdout = await pipe_writer(stdin_fd), await pipe_reader(stdout_fd)
        return types.SimpleNamespace(stdin=stdin, stdout=stdout, communicate=stdout.read)

    asyncio.create_subprocess_exec = adopt
