"""FastAPI dependencies: the service, and who is asking. Neither token can do the other's work."""

import hashlib
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from browser_runner.client.connection import CLIENT_HEADER
from browser_runner.service.core import Service
from browser_runner.web.refusals import Refusal
from browser_runner.web.tokens import Role

_SHORTEST_KEY = 32


def service_of(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


def role_of(connection: HTTPConnection) -> Role:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    role = service_of(connection).tokens.role_of(token.strip()) if scheme.lower() == "bearer" else None
    if role is None:
        raise Refusal(
            401,
            "The token is missing or wrong. Send `Authorization: Bearer TOKEN`, or set RUNNER_TOKEN for `runner`.\n"
            "On the service's machine, `runner token` prints it.",
        )
    return role


def client_of(connection: HTTPConnection) -> str | None:
    """Which client this is: a digest of the key that it has chosen, if it sends one."""
    key = connection.headers.get(CLIENT_HEADER, "")
    return hashlib.sha256(key.encode()).hexdigest() if len(key) >= _SHORTEST_KEY else None


def require(role: Role, connection: HTTPConnection) -> Service:
    if role_of(connection) is not role:
        raise Refusal(403, f"This needs the {role} token ({role.variable}).")
    return service_of(connection)


# These are async so that FastAPI does not send them to a thread.
async def as_client(connection: HTTPConnection) -> Service:
    return require(Role.CLIENT, connection)


async def as_approver(connection: HTTPConnection) -> Service:
    return require(Role.APPROVER, connection)


async def as_either(connection: HTTPConnection) -> Service:
    role_of(connection)
    return service_of(connection)


ClientService = Annotated[Service, Depends(as_client)]
ApproverService = Annotated[Service, Depends(as_approver)]
EitherService = Annotated[Service, Depends(as_either)]
