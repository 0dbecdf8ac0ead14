"""An allowed request's way to its site and back: swap in secrets, send, capture secrets, scrub, stream on."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from browser_runner_proxy.gate.bodies import read_whole, send_whole
from browser_runner_proxy.gate.egress import Egress
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.gate.redirects import Redirects
from browser_runner_proxy.gate.refusal import describe_failure, failure_page
from browser_runner_proxy.gate.websocket import WebSockets
from browser_runner_proxy.http import HttpResponse
from browser_runner_proxy.policy.decision import Tier
from browser_runner_proxy.policy.undo.reversal import needs_body
from browser_runner_proxy.secrets.exchange import Exchange
from browser_runner_proxy.secrets.injector import CredentialInjector
from browser_runner_proxy.secrets.scrubbing.codings import Withheld
from browser_runner_proxy.transport.interfaces import Client, CutShort, Response

# Waits until a person has signed in after the given time.monotonic(), or raises LoginEnded.
type AwaitSignIn = Callable[[float], Awaitable[None]]

# A body up to this size leaves in one piece, so a client cannot cut it short by leaving.
_ONE_PIECE = 8 * 1024


class SignedInAgain(Exception):
    """A read found the run signed out, and a person has since signed in. The client has had no answer yet."""


class Delivery:
    def __init__(
        self,
        injector: CredentialInjector,
        egress: Egress,
        redirects: Redirects,
        websockets: WebSockets,
        await_sign_in: AwaitSignIn,
    ) -> None:
        self._injector = injector
        self._egress = egress
        self._record = egress.record
        self._redirects = redirects
        self._websockets = websockets
        self._await_sign_in = await_sign_in

    async def deliver(self, flow: Flow, client: Client) -> None:
        started = time.monotonic()
        with contextlib.ExitStack() as cleanup:
            try:
                exchange, answer, rest = await self._send(flow, client, cleanup)
            except (OSError, Withheld) as error:
                flow.failure = describe_failure(error) if isinstance(error, OSError) else str(error)
                flow.reach(Stage.FAILED)
                await send_whole(client, failure_page(flow.request.http, flow.failure, sent=flow.sent))
                return
            finally:
                if flow.is_write:
                    self._record.outcome(flow)
            if self._injector.signs_out(flow.request.http, answer.status, answer.headers):
                await self._await_sign_in(started)
                if _is_repeatable(flow):
                    raise SignedInAgain
            self._redirects.note(flow.request.http, answer)
            if rest is None:
                await send_whole(client, answer)
                return
            client.respond(answer.status, answer.headers)
            if answer.status == HTTPStatus.SWITCHING_PROTOCOLS:
                await self._websockets.relay(flow, client, rest, exchange.scrub)
            else:
                try:
                    await _stream(exchange, rest, client)
                except CutShort as error:
                    flow.failure = describe_failure(error)
                except Withheld as error:
                    flow.failure = str(error)

    async def _send(
        self, flow: Flow, client: Client, cleanup: contextlib.ExitStack
    ) -> tuple[Exchange, HttpResponse, Response | None]:
        """Gives the scrubbed answer and, unless that is whole, where the rest of it comes from."""
        exchange = await self._injector.prepare(flow.request.http, credentials=flow.decision.credentials)
        answer, rest = exchange.reply, None
        if answer is None:
            with contextlib.ExitStack() as until_answered:

                def on_send() -> None:
                    if flow.is_write or len(exchange.request.body) > _ONE_PIECE:
                        # Even if the page moves on, it must go whole, and its outcome and cookies must be kept.
                        until_answered.enter_context(client.uninterrupted())
                    flow.sent = True
                    flow.reach(Stage.SENT)

                rest = await self._egress.send(
                    exchange.request, repeatable=_is_repeatable(flow), on_send=on_send, flow=flow
                )
                cleanup.callback(rest.close)
                if _is_unasked_upgrade(flow, rest):
                    raise ConnectionAbortedError
                if exchange.needs_whole(rest.status, rest.headers) or _undo_needs_body(flow):
                    answer, rest = await exchange.whole(await read_whole(rest)), None
                else:
                    answer = HttpResponse(rest.status, exchange.head(rest.status, rest.headers))
        flow.response = answer
        flow.reach(Stage.ANSWERED)
        return exchange, answer, rest


async def _stream(exchange: Exchange, response: Response, client: Client) -> None:
    while chunk := await response.read():
        for piece in exchange.body(chunk):
            await client.send(piece)
    await client.send(exchange.end())
    client.finish()


def _is_repeatable(flow: Flow) -> bool:
    return flow.decision.tier is Tier.READ and flow.request.method in ("GET", "HEAD", "OPTIONS")


def _is_unasked_upgrade(flow: Flow, response: Response) -> bool:
    return response.status == HTTPStatus.SWITCHING_PROTOCOLS and flow.request.method != "WS"


def _undo_needs_body(flow: Flow) -> bool:
    return flow.decision.rule is not None and needs_body(flow.decision.rule)
