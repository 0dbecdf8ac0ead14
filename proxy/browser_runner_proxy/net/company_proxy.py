"""An upstream proxy, as named by HTTPS_PROXY, HTTP_PROXY and NO_PROXY."""

import asyncio
import base64
import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from browser_runner_proxy.net.streams import READ_SIZE, SocketStream
from browser_runner_proxy.web import Origin


class ProxyFailed(ConnectionError):
    """The message is ours, and safe to show."""


@dataclass(frozen=True, slots=True)
class CompanyProxy:
    host: str
    port: int
    authorization: str | None = field(repr=False)

    @classmethod
    def parse(cls, variable: str, url: str) -> "CompanyProxy":
        unusable = ProxyFailed(f"${variable} is not a proxy that the gate can use: write it as http://HOST:PORT")
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            port = parts.port or 80
        except ValueError:
            raise unusable from None
        if parts.scheme != "http" or not parts.hostname:
            raise unusable
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        return cls(parts.hostname, port, f"Basic {base64.b64encode(login.encode()).decode()}" if login != ":" else None)

    async def connect(self) -> SocketStream:
        return SocketStream(*await asyncio.open_connection(self.host, self.port, limit=READ_SIZE))

    async def tunnel(self, origin: Origin) -> SocketStream:
        target = f"[{origin.host}]:{origin.port}" if ":" in origin.host else f"{origin.host}:{origin.port}"
        login = f"Proxy-Authorization: {self.authorization}\r\n" if self.authorization else ""
        stream = await self.connect()
        try:
            stream.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n".encode())
            await _expect_success(stream.reader)
        except BaseException:
            stream.close()
            raise
        return stream


async def _expect_success(reader: asyncio.StreamReader) -> None:
    try:
        status = re.match(rb"HTTP/1\.\d (\d{3})", await reader.readuntil(b"\r\n\r\n"))
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        status = None
    if status is None:
        raise ProxyFailed("the upstream proxy gave no valid answer")
    if not status[1].startswith(b"2"):
        raise ProxyFailed(f"the upstream proxy answered {status[1].decode()}")


def proxy_for(origin: Origin) -> CompanyProxy | None:
    variable = f"{origin.scheme}_proxy"
    url = os.environ.get(variable) or os.environ.get(variable.upper())
    if not url:
        return None
    # Imported here because few runs need it, and every run would pay for it.
    from requests.utils import should_bypass_proxies

    return None if should_bypass_proxies(str(origin), no_proxy=None) else CompanyProxy.parse(variable.upper(), url)
