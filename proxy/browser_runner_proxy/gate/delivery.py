"""An allowed request's way to its site and back: swap in secrets, send, capture secrets, scrub, stream on."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from browser_runner_proxy.gate.bodies import read_whole, scrubbed, send_whole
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
from browser_runner_proxy.secrets.injectors import Injectors
from browser_runner_proxy.secrets.scrubbing.codings import Withheld
from browser_runner_proxy.secrets.signed_out import MAX_PAGE, is_html
from browser_runner_proxy.transport.interfaces import Client, CutShort, Response

# Waits until this injector's login has been signed in after the given time.monotonic(), or raises LoginEnded.
type AwaitSignIn = Callable[[CredentialInjector, float], Awaitable[None]]

# A body up to this size leaves in one piece, so a client cannot cut it short by leaving.
_ONE_PIECE = 8 * 1024
# For this many seconds a read is seen through even if its site has never rotated the login. A long poll must not
# keep every run from ending.
ROTATION_WAIT = 5.0
# A page that never pauses, such as a live log, is passed on after this many seconds.
PAGE_WAIT = 1.0


class SignedInAgain(Exception):
    """A read found the run signed out, and a person has since signed in. The client has had no answer yet.

    `back_to` is the URL that the client had asked for, if the site has since redirected it.
    """

    def __init__(self, back_to: str | None) -> None:
        self.back_to = back_to


class Delivery:
    def __init__(
        self,
        injectors: Injectors,
        egress: Egress,
        redirects: Redirects,
        websockets: WebSockets,
        await_sign_in: AwaitSignIn,
    ) -> None:
        self._injectors = injectors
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
                # Any answer but its stream ends an EventSource for good. With none, it tries again.
                if not (isinstance(error, OSError) and flow.request.http.wants_events and _is_repeatable(flow)):
                    await send_whole(client, failure_page(flow.request.http, flow.failure, sent=flow.sent))
                return
            finally:
                if flow.is_write:
                    self._record.outcome(flow)
            if rest is None:
                await self._begin(flow, exchange, answer, started)
                await send_whole(client, answer)
            elif answer.status == HTTPStatus.SWITCHING_PROTOCOLS:
                client.respond(answer.status, answer.headers)
                swap = partial(exchange.swap_message, is_read=not flow.is_write)
                await self._websockets.relay(flow, client, rest, exchange.scrub_message, swap)
            else:
                try:
                    await self._stream(flow, exchange, answer, rest, client, started)
                except CutShort as error:
                    flow.failure = describe_failure(error)
                except Withheld as error:
                    flow.failure = str(error)

    async def _begin(self, flow: Flow, exchange: Exchange, answer: HttpResponse, started: float) -> None:
        """Before the client hears of an answer: if it shows that the login has ended, wait for a new one."""
        injector = self._injectors.for_request(flow.request.http)
        if await injector.signs_out(exchange, answer):
            await self._await_sign_in(injector, started)
            if not flow.is_write:
                first = exchange.first
                raise SignedInAgain(first.url if first.method == "GET" and first.url != flow.request.http.url else None)
            injector.note_signed_out_during(flow.request.http)
        self._redirects.note(flow.request.http, answer)

    async def _stream(
        self, flow: Flow, exchange: Exchange, answer: HttpResponse, rest: Response, client: Client, started: float
    ) -> None:
        """A page may be a sign-in form, so it is held until its first pause. The rest is searched as it passes."""
        is_page, page, is_slow = exchange.opens_page and is_html(answer), bytearray(), False
        async with contextlib.aclosing(scrubbed(exchange, rest, tell_pauses=is_page)) as pieces:
            if is_page:
                deadline = time.monotonic() + PAGE_WAIT
                async for piece in pieces:
                    page += piece
                    if (is_slow := not piece or time.monotonic() > deadline) or len(page) > MAX_PAGE:
                        break
            await self._begin(flow, exchange, replace(answer, body=bytes(page)), started)
            client.respond(answer.status, answer.headers)
            await client.send(bytes(page))
            async for piece in pieces:
                if is_slow and len(page) <= MAX_PAGE:
                    page += piece
                await client.send(piece)
        injector = self._injectors.for_request(flow.request.http)
        if is_slow and await injector.signs_out(exchange, replace(answer, body=bytes(page))):
            await self._await_sign_in(injector, started)
            injector.note_signed_out_during(flow.request.http)
        client.finish()

    async def _send(
        self, flow: Flow, client: Client, cleanup: contextlib.ExitStack
    ) -> tuple[Exchange, HttpResponse, Response | None]:
        """Gives the scrubbed answer and, unless that is whole, where the rest of it comes from."""
        injector = self._injectors.for_request(flow.request.http)
        exchange = await injector.prepare(flow.request.http, credentials=flow.decision.credentials)
        answer, rest = exchange.reply, None
        if answer is None:
            with contextlib.ExitStack() as until_answered:
                on_send = partial(_on_send, flow, exchange, client, until_answered)
                send = partial(self._egress.send, repeatable=_is_repeatable(flow), on_send=on_send)
                rest = await send(exchange.request, flow=flow)
                cleanup.callback(rest.close)
                if exchange.answers_challenge(rest.status, rest.headers):
                    rest.close()
                    self._record.own_request(flow.request.http, "resend", None)
                    rest = await send(exchange.request)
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


def _on_send(flow: Flow, exchange: Exchange, client: Client, until_answered: contextlib.ExitStack) -> None:
    """Even if the page moves on, a write must go whole, and its outcome and any rotated cookie must be kept."""
    if flow.sent:
        return
    must_finish = flow.is_write or len(exchange.request.body) > _ONE_PIECE
    if must_finish or exchange.may_rotate:
        until_answered.enter_context(client.uninterrupted())
        if not (must_finish or exchange.has_rotated):
            until_answered.callback(asyncio.get_running_loop().call_later(ROTATION_WAIT, until_answered.close).cancel)
    flow.sent = True
    flow.reach(Stage.SENT)


def _is_repeatable(flow: Flow) -> bool:
    return flow.decision.tier is Tier.READ and flow.request.method in ("GET", "HEAD", "OPTIONS")


def _is_unasked_upgrade(flow: Flow, response: Response) -> bool:
    return response.status == HTTPStatus.SWITCHING_PROTOCOLS and flow.request.method != "WS"


def _undo_needs_body(flow: Flow) -> bool:
    return flow.decision.rule is not None and needs_body(flow.decision.rule)
