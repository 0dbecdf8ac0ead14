"""Read a response's body, whole or as a scrubbed stream, and send one."""

import asyncio
from collections.abc import AsyncGenerator

from browser_runner_proxy.http import HttpResponse
from browser_runner_proxy.secrets.exchange import Exchange
from browser_runner_proxy.secrets.scrubbing.codings import Withheld
from browser_runner_proxy.transport.interfaces import Client, Response

MAX_WHOLE_RESPONSE = 32 * 1024 * 1024
# A site that sends nothing for this many seconds has probably ended a message, for which a page is waiting.
PAUSE = 0.1


async def read_whole(response: Response) -> HttpResponse:
    body = bytearray()
    while chunk := await response.read():
        body += chunk
        if len(body) > MAX_WHOLE_RESPONSE:
            raise Withheld(f"the site's answer had to be read whole, and is over {MAX_WHOLE_RESPONSE >> 20} MB")
    return HttpResponse(response.status, response.headers, bytes(body))


async def scrubbed(exchange: Exchange, response: Response, *, tell_pauses: bool) -> AsyncGenerator[bytes]:
    """The body's pieces as the client may see them. With `tell_pauses`, an empty one marks each pause."""
    is_paused = False
    while True:
        try:
            async with asyncio.timeout(
                PAUSE if not is_paused and (tell_pauses or exchange.holds_back) else None
            ) as wait:
                chunk = await response.read()
        except TimeoutError:
            if not wait.expired():
                raise
            is_paused = True
            if exchange.holds_back and (rest := exchange.pause()):
                yield rest
            if tell_pauses:
                yield b""
            continue
        if not chunk:
            break
        is_paused = False
        for piece in exchange.body(chunk):
            yield piece
    if rest := exchange.end():
        yield rest


async def send_whole(client: Client, response: HttpResponse) -> None:
    client.respond(response.status, response.headers)
    await client.send(response.body)
    client.finish()
