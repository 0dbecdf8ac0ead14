"""Errors as HTTP answers. Each has a message, and the exit code that `runner run` would end with."""

from collections.abc import Iterable, Mapping
from typing import Any

from starlette.responses import JSONResponse

from browser_runner.errors import InputError, RunnerError, SignInNeeded
from browser_runner.run.spec import respell_flags
from browser_runner.service.models import RunRequest
from browser_runner.service.wire import without_places
from browser_runner.terminal import one_line, say

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "2"}, 503: {"Retry-After": "5"}}


class Refusal(RunnerError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        if status < 500 and status not in (408, 429):
            self.exit_code = InputError.exit_code


def response_to(error: RunnerError) -> JSONResponse:
    message = str(error).encode(errors="backslashreplace").decode()
    if isinstance(error, Refusal):
        status = error.status
    elif isinstance(error, InputError | SignInNeeded):
        status = 400 if isinstance(error, InputError) else 409
    else:
        say(f"runner: {error}")
        status, message = 500, without_places(message)
    body = {"error": in_api_terms(message), "exit_code": error.exit_code}
    return JSONResponse(
        body | ({} if body["error"] == message else {"cli_error": message}), status, _HEADERS.get(status)
    )


def in_api_terms(message: str) -> str:
    """Name an option by its field, where a client has one. The flags of the others are the operator's."""
    return respell_flags(message, lambda name: name if name in RunRequest.model_fields else None)


def invalid(errors: Iterable[Mapping[str, Any]]) -> InputError:
    """From pydantic's errors, of which only the place and the complaint are used: the input may be a secret."""
    first = next(iter(errors))
    place = one_line(".".join(map(str, first["loc"]))[:100]) or "the request"
    if first["type"] == "extra_forbidden":
        return InputError(f"{place}: there is no such field, and a client can only narrow the service's policy.")
    return InputError(f"{place}: {first['msg'].removeprefix('Value error, ')}. /openapi.json describes the API.")
