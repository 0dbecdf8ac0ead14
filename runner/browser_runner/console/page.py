"""The console's own files. They hold no data, so they need no credential."""

from functools import cache
from importlib.resources import files

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from browser_runner.web.guard import OWN_ORIGIN
from browser_runner.web.refusals import Refusal

router = APIRouter(include_in_schema=False)

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# With no Trusted Types policy allowed, no string can become markup or script, whatever a mistake in ours may try.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self' {socket}; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_ISOLATION = {"cross-origin-opener-policy": "same-origin", "cross-origin-resource-policy": "same-origin"}


@cache
def _files() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}


@router.get("/")
@router.get("/console")
async def to_console() -> Response:
    return RedirectResponse("/console/")


@router.get("/console/")
async def index(request: Request) -> Response:
    return await static("index.html", request)


@router.get("/console/static/{name}")
async def static(name: str, request: Request) -> Response:
    if name not in _files():
        raise Refusal(404, "The console has no such file.")
    # Safari does not count a WebSocket as 'self'. A policy cannot name an IPv6 address.
    own = str(request.scope[OWN_ORIGIN])
    policy = _POLICY.format(socket="" if "[" in own else own.replace("http", "ws", 1))
    headers = {"content-security-policy": policy, **_ISOLATION}
    return Response(_files()[name], media_type=_TYPES[name.rpartition(".")[2]], headers=headers)
