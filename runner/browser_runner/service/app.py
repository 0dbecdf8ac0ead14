"""The FastAPI application: the routes, behind the guard."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from browser_runner.console.api import add_console
from browser_runner.console.passes import Passes
from browser_runner.run.cdp import Channel, relay
from browser_runner.run.sign_in import SignInRequest
from browser_runner.service.commands import RunCommand
from browser_runner.service.core import Service
from browser_runner.service.models import ErrorBody, RunRequest
from browser_runner.service.routes import approver, browsers, commands, files, health, mcp, runs
from browser_runner.service.wire import TextChannel
from browser_runner.web.guard import add_guard
from browser_runner.web.tokens import Role, find_token
from browser_runner_proxy.http import Origin

ROUTERS = [runs.router, files.router, mcp.router, browsers.router, approver.router, commands.router, health.router]

_DESCRIPTION = "The client token starts runs. The approver token answers questions and manages sessions."


class ServiceBackend:
    """What the console needs of `runner serve`, whose runs are in its workers."""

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

    async def start_sign_in(self, wanted: SignInRequest) -> str:
        with self._service.admit(is_approver=True) as place:
            return (await self._service.start(RunCommand(sign_in=wanted), place)).id


def create_app(service: Service, urls: Sequence[Origin]) -> FastAPI:
    # FastAPI's documentation pages load their scripts from other hosts, so only the description is served.
    app = FastAPI(
        title="browser-runner",
        version=version("browser-runner"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": ErrorBody}, "5XX": {"model": ErrorBody}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.state.mcp_browsers = {}
    app.state.open_browsers = {}
    for router in ROUTERS:
        app.include_router(router)
    add_console(app, ServiceBackend(service))
    add_guard(app, urls, lambda status: service.metrics.refusals.labels(status).inc())
    describe = app.openapi
    app.openapi = cache(lambda: _completed(describe()))  # type: ignore[method-assign]
    return app


def _completed(description: dict[str, Any]) -> dict[str, Any]:
    """Add what FastAPI cannot see: the tokens, and the body that is read only after the token has been checked."""
    components = description["components"]
    request = RunRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    components["schemas"] |= request.pop("$defs", {}) | {"RunRequest": request}
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer", "description": _DESCRIPTION}}
    return description | {"security": [{"token": []}]}
