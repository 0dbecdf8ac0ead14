"""The console of `runner serve`, whose runs are in its workers."""

from browser_runner.console.passes import Passes
from browser_runner.run.cdp import Channel, relay
from browser_runner.run.sign_in import SignInRequest
from browser_runner.service.commands import RunCommand
from browser_runner.service.core import Service
from browser_runner.service.wire import TextChannel
from browser_runner.web.tokens import Role, find_token


class ServiceBackend:
    def __init__(self, service: Service) -> None:
        self.store = service.store
        # The key is the same on every replica, so one pass does for all.
        self.passes = Passes(
            self.store.keys.derive("console pass"),
            find_token(self.store, Role.APPROVER),
            tab_only=service.config.tab_only,
        )
        self._service = service

    def viewable(self) -> list[str]:
        return [run.id for run in self._service.live]

    async def attend(self, run_id: str, channel: Channel, by: str) -> None:
        async with self._service.runs[run_id].open("view", by=by) as (_, stream):
            await relay(channel, TextChannel(stream))

    async def start_sign_in(self, command: SignInRequest) -> str:
        with self._service.admit(is_approver=True) as place:
            return (await self._service.start(RunCommand(sign_in=command), place)).id
