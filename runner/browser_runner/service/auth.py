"""FastAPI dependencies: the service, and who is asking. Neither token can do the other's work."""

from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from browser_runner.service.core import Service
from browser_runner.web.refusals import Refusal
from browser_runner.web.tokens import Role


def service_of(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


def role_of(connection: HTTPConnection) -> Role:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    role = service_of(connection).tokens.role_of(token.strip()) if scheme.lower() == "bearer" else None
    if role is None:
        raise Refusal(
            401,
            "The token is missing or wrong. Send `Authorization: Bearer TOKEN`, or set RUNNER_TOKEN for `runner run`.\n"
            "On the service's machine, `runner token` prints it.",
        )
    return role


def _as(role: Role, connection: HTTPConnection) -> Service:
    if role_of(connection) is not role:
        raise Refusal(403, f"This needs the {role} token ({role.variable}).")
    return service_of(connection)


# These are async so that FastAPI does not send them to a thread.
async def as_client(connection: HTTPConnection) -> Service:
    return _as(Role.CLIENT, connection)


async def as_approver(connection: HTTPConnection) -> Service:
    return _as(Role.APPROVER, connection)


async def as_either(connection: HTTPConnection) -> Service:
    role_of(connection)
    return service_of(connection)


ClientService = Annotated[Service, Depends(as_client)]
ApproverService = Annotated[Service, Depends(as_approver)]
EitherService = Annotated[Service, Depends(as_either)]
