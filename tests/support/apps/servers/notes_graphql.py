"""Notes over GraphQL, with batches, queries by GET and a subscription."""

import itertools
import os
import secrets
from collections.abc import AsyncGenerator

import strawberry
from starlette.applications import Starlette
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route, WebSocketRoute
from strawberry.asgi import GraphQL
from strawberry.schema.config import StrawberryConfig


@strawberry.type
class Note:
    id: int
    text: str


notes = {1: Note(id=1, text="A private note")}
note_ids = itertools.count(2)
logins = set()


@strawberry.type
class Query:
    @strawberry.field
    def notes(self) -> list[Note]:
        return list(notes.values())


@strawberry.type
class Mutation:
    @strawberry.mutation
    def add_note(self, text: str) -> Note:
        note = Note(id=next(note_ids), text=text)
        notes[note.id] = note
        return note

    @strawberry.mutation
    def delete_note(self, id: int) -> bool:
        return notes.pop(id, None) is not None


@strawberry.type
class Subscription:
    @strawberry.subscription
    async def note_count(self) -> AsyncGenerator[int, None]:
        yield len(notes)


class SignedIn:
    def __init__(self, app):
        self._app = app

    async def __call__(self, scope, receive, send):
        known = HTTPConnection(scope).cookies.get("session") in logins
        await (self._app if known else Response(status_code=401))(scope, receive, send)


async def log_in(request):
    if await request.body() != os.environ["APP_PASSWORD"].encode():
        return Response(status_code=401)
    logins.add(login := secrets.token_urlsafe(24))
    response = Response()
    response.set_cookie("session", login, httponly=True)
    return response


config = StrawberryConfig(batching_config={"max_operations": 10})
graphql = SignedIn(GraphQL(strawberry.Schema(Query, Mutation, Subscription, config=config), graphql_ide=None))
application = Starlette(
    routes=[
        Route("/", HTMLResponse('<!doctype html><link rel="icon" href="data:,"><title>Notes</title>')),
        Route("/login", log_in, methods=["POST"]),
        Route("/graphql", graphql),
        WebSocketRoute("/graphql", graphql),
    ]
)
