"""A run with no job, in which a person looks around a session's app through the live view."""

import asyncio
from typing import TYPE_CHECKING

from browser_runner.run.sign_in_browser import browser_at
from browser_runner.run.view.state import Control
from browser_runner_proxy.interfaces import Event
from browser_runner_proxy.transport.streams import first_of

if TYPE_CHECKING:
    from browser_runner.run.run import Run


async def look_around(run: "Run", url: str, done: asyncio.Event) -> None:
    """Hand the browser to a person, until they press Done in the live view or `done` is set."""

    def note_driver(by: str) -> None:
        run.log.write(Event("", "teach.input", "", details={"by": by}))

    control = Control("teach", run.plan.login.session or "", note_driver)
    async with browser_at(run, url):
        with run.view.handed_over(control):
            await first_of(control.finishes.get(), done.wait())
    run.view.last_words = "Thank you. The terminal shows what the app sent."
