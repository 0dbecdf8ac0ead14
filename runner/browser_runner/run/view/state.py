"""What a live view's viewers share, and the one place that says whether it takes input."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from browser_runner.run.view.addresses import Addresses


@dataclass(slots=True)
class Control:
    """A time in which a person drives. `on_driver` is told each person's name before their first input goes.

    `notice` is for the person. `finishes` has (name, insists) for each time that one says a sign-in is complete.
    `strangers` are origins that they can add to a sign-in's sites, which `on_trust` then does.
    """

    kind: Literal["sign-in", "teach", "takeover"]
    subject: str
    on_driver: Callable[[str], None]
    on_trust: Callable[[str, str], None] = lambda origin, by: None
    strangers: list[str] = field(default_factory=list)
    stage: Literal["driving", "doubted", "saving", "saved"] = "driving"
    notice: str = ""
    drivers: list[str] = field(default_factory=list)
    last_input_at: float | None = None
    finishes: asyncio.Queue[tuple[str, bool]] = field(default_factory=asyncio.Queue)

    @property
    def takes_input(self) -> bool:
        return self.stage in ("driving", "doubted")

    def note_input(self, by: str) -> None:
        if by not in self.drivers:
            self.on_driver(by)
            self.drivers.append(by)
        self.last_input_at = time.monotonic()


class ViewState:
    def __init__(self) -> None:
        self.addresses = Addresses()
        self.control: Control | None = None
        self.last_words = ""
        self.ended = False
