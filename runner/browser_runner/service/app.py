"""The FastAPI application: the routes, behind the guard."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from browser_runner.console import api, page
from browser_runner.console.backend import ConsoleBackend
from browser_runner.errors import RunnerError
from browser_runner.service.console_backend import ServiceBackend
from browser_runner.service.core import Service
from browser_runner.service.guard import Guard
from browser_runner.service.metrics import Metrics
from browser_runner.service.models import ErrorBody, RunRequest
from browser_runner.service.refusals import Refusal, invalid, response_to
from browser_runner.service.routes import approver, files, health, mcp, runs
from browser_runner_proxy.http import Origin

ROUTERS = [runs.router, files.router, mcp.router, approver.router, health.router]

_DESCRIPTION = "The client token starts runs. The approver token answers questions and manages sessions."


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
    for router in ROUTERS:
        app.include_router(router)
    add_console(app, ServiceBackend(service))
    add_guard(app, urls, service.metrics)
    describe = app.openapi
    app.openapi = cache(lambda: _completed(describe()))  # type: ignore[method-assign]
    return app


def add_console(app: FastAPI, backend: ConsoleBackend) -> None:
    app.state.backend = backend
    app.include_router(page.router)
    app.include_router(api.router)


def add_guard(app: FastAPI, urls: Sequence[Origin], metrics: Metrics) -> None:
    for kind in (RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(Guard, urls=urls, metrics=metrics)


async def _answer_error(_: object, error: Exception) -> Response:
    """In the form that the guard gives to every other error."""
    if isinstance(error, RequestValidationError):
        return response_to(invalid(error.errors()))
    if isinstance(error.__cause__, RunnerError):
        return response_to(error.__cause__)
    if isinstance(error, HTTPException):
        return response_to(Refusal(error.status_code, f"{error.detail}. /openapi.json describes the API."))
    return response_to(Refusal(400, "The client went away."))


def _completed(description: dict[str, Any]) -> dict[str, Any]:
    """Add what FastAPI cannot see: the tokens, and the body that is read only after the token has been checked."""
    components = description["components"]
    request = RunRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    components["schemas"] |= request.pop("$defs", {}) | {"RunRequest": request}
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer", "description": _DESCRIPTION}}
    return description | {"security": [{"token": []}]}
