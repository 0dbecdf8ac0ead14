"""Errors as HTTP answers. Each has a message, and the exit code that `runner run` would end with."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from starlette.responses import JSONResponse

from browser_runner.errors import InputError, RunnerError, SignInNeeded
from browser_runner.terminal import one_line, say

ON_THE_SERVER = "(on the server)"
_PLACE = re.compile(r"\b(?:unix|tcp|ssh|postgres\w*)://\S+|(?<![\w.:/-])/[^\s/:]+(?:/[^\s:]*)?")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "2"}, 503: {"Retry-After": "5"}}


class Refusal(RunnerError):
    """`more` are further fields of the answer."""

    def __init__(self, status: int, message: str, **more: str) -> None:
        super().__init__(message)
        self.more = more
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
    body = {"error": message, "exit_code": error.exit_code} | (error.more if isinstance(error, Refusal) else {})
    return JSONResponse(body, status, _HEADERS.get(status))


def invalid(errors: Iterable[Mapping[str, Any]]) -> InputError:
    """An InputError for the first of pydantic's errors. It leaves out the input, which may be a secret."""
    first = next(iter(errors))
    place = one_line(".".join(map(str, first["loc"]))[:100]) or "the request"
    if first["type"] == "extra_forbidden":
        return InputError(f"{place}: there is no such field, and a client can only narrow the service's policy.")
    return InputError(f"{place}: {first['msg'].removeprefix('Value error, ')}. /openapi.json describes the API.")


def without_places(text: str) -> str:
    """A failure of the service's own, as a client may read it: with no path or address of the server."""
    return _PLACE.sub(ON_THE_SERVER, text)
