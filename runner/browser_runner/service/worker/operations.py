"""What the service can ask of a live run. Each operation has a stream to itself, and returns its reply or None."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from browser_runner.errors import InputError
from browser_runner.run.cdp import open_devtools, relay
from browser_runner.service.wire import TextChannel
from browser_runner_guest.protocol.messages import Message, encode
from browser_runner_guest.protocol.pipe import Stream

if TYPE_CHECKING:
    from browser_runner.service.worker.served_run import ServedRun

type Operation = Callable[["ServedRun", Message, Stream], Awaitable[Message | None]]


async def _cdp(served: "ServedRun", request: Message, stream: Stream) -> None:
    with served.clients.visit():
        async with open_devtools(served.run.sandbox) as browser:
            stream.write(encode({}))
            await relay(TextChannel(stream), browser)


async def _view(served: "ServedRun", request: Message, stream: Stream) -> None:
    stream.write(encode({}))
    await served.run.view.attend(TextChannel(stream), request["by"])


async def _finish(served: "ServedRun", request: Message, stream: Stream) -> Message:
    if served.run.plan.spec.job:
        raise InputError("This run has a job, and finishes when that does. To end it sooner, stop it.")
    served.clients.dismiss()
    return {}


OPERATIONS: dict[str, Operation] = {"cdp": _cdp, "view": _view, "finish": _finish}
