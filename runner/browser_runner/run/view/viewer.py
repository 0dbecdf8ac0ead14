"""One person at the live view."""

import asyncio
import json
from contextlib import suppress
from copy import copy
from dataclasses import asdict
from typing import TYPE_CHECKING

from browser_runner.errors import RunnerError
from browser_runner.run.cdp import Channel, open_devtools
from browser_runner.run.view.devtools import Devtools, Json
from browser_runner.run.view.frames import Frame
from browser_runner.run.view.messages import Drawn, Finish, Fit, InputEvent, Message, ShowTab, Trust, parse_message
from browser_runner.run.view.screen import Screen, Tab
from browser_runner.run.view.state import ViewState
from browser_runner_proxy.transport.streams import first_of

if TYPE_CHECKING:
    from browser_runner.sandbox.sandbox import Sandbox

_TICK = 0.04
_OF_CONTROL = ("kind", "subject", "stage", "notice", "strangers")


class Viewer:
    def __init__(self, view: ViewState, channel: Channel, by: str) -> None:
        self._view = view
        self._channel = channel
        self._by = by
        self._is_drawing = False
        self._chose_a_tab = False

    async def watch(self, sandbox: "Sandbox") -> None:
        with suppress(RunnerError, ConnectionError):
            async with open_devtools(sandbox) as browser:
                screen = Screen(Devtools(browser))
                await first_of(screen.listen(), screen.throttle(), self._show(screen), self._listen(screen))
        if self._view.ended:
            await self.say_goodbye(self._view.last_words)

    async def say_goodbye(self, notice: str) -> None:
        await self._tell({"type": "ended", "notice": notice})

    async def _show(self, screen: Screen) -> None:
        """Only the newest state and frame are sent, so a busy sandbox or a slow line piles up nothing."""
        told: Json | None = None
        sent: Frame | None = None
        while not self._view.ended:
            control = self._view.control
            screen.follows = control is None and not self._chose_a_tab
            screen.takes_new_tabs = control is None or control.takes_input  # Saving a sign-in opens a tab of ours.
            if (state := self._state(screen)) != told:
                await self._tell(told := state)
            elif (frame := screen.frame) and frame != sent and not self._is_drawing:
                self._is_drawing, sent = True, frame
                await self._tell({"type": "frame", "jpeg": frame.jpeg})
            await asyncio.sleep(_TICK)

    def _state(self, screen: Screen) -> Json:
        control = self._view.control
        return {
            "type": "state",
            "tabs": [self._describe(tab) for tab in screen.tabs.values()],
            "shown": screen.shown.number if screen.shown else None,
            "dialog": screen.dialog,
            "control": control and {key: copy(getattr(control, key)) for key in _OF_CONTROL},
        }

    def _describe(self, tab: Tab) -> Json:
        address = self._view.addresses.confirm(tab.url)
        return {"id": tab.number, "address": address and asdict(address), "blank": tab.url in ("", "about:blank")}

    async def _listen(self, screen: Screen) -> None:
        while (text := await self._channel.receive()) is not None:
            try:
                message = parse_message(text)
            except ValueError:
                continue
            await self._act(screen, message)

    async def _act(self, screen: Screen, message: Message) -> None:
        control = self._view.control
        match message:
            case Drawn():
                self._is_drawing = False
            case ShowTab():
                self._chose_a_tab, screen.follows = True, False
                await screen.show(next((tab for tab in screen.tabs.values() if tab.number == message.id), screen.shown))
            case _ if control is None or not control.takes_input:
                pass
            case InputEvent():
                control.note_input(self._by)
                await screen.give(message)
            case Fit() if control.kind != "takeover":
                await screen.fit(message)
            case Trust() if message.origin in control.strangers:
                control.strangers.remove(message.origin)
                control.on_trust(message.origin, self._by)
            case Finish() if control.kind != "takeover":
                control.stage = "saving"
                control.finishes.put_nowait((self._by, message.insists))

    async def _tell(self, message: Json) -> None:
        await self._channel.send(json.dumps(message))
