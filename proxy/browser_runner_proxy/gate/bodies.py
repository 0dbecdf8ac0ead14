"""Responses that are handled whole, not streamed."""

from browser_runner_proxy.http import HttpResponse
from browser_runner_proxy.transport.interfaces import Client, Response

MAX_WHOLE_RESPONSE = 32 * 1024 * 1024


async def read_whole(response: Response) -> HttpResponse:
    body = bytearray()
    while chunk := await response.read():
        body += chunk
        if len(body) > MAX_WHOLE_RESPONSE:
            raise ConnectionAbortedError
    return HttpResponse(response.status, response.headers, bytes(body))


async def send_whole(client: Client, response: HttpResponse) -> None:
    client.respond(response.status, response.headers)
    await client.send(response.body)
    client.finish()
