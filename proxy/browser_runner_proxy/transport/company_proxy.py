"""An upstream proxy, as named by HTTPS_PROXY, HTTP_PROXY and NO_PROXY."""

import asyncio
import base64
import ipaddress
import os
import re
import socket
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import unquote, urlsplit

from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.sites import ip_literal
from browser_runner_proxy.transport.interfaces import ExplainedFailure

_MAX_ANSWER = 16 * 1024


@dataclass(frozen=True, slots=True)
class CompanyProxy:
    variable: str
    host: str
    port: int
    authorization: str | None = field(repr=False)

    @classmethod
    def parse(cls, variable: str, url: str) -> "CompanyProxy":
        unusable = ExplainedFailure(
            f"${variable} is not a proxy that the gate can use: write it as http://HOST:PORT, "
            "or http://USER:PASSWORD@HOST:PORT with the password percent-encoded"
        )
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            port = parts.port or 80
        except ValueError:
            raise unusable from None
        if parts.scheme != "http" or not parts.hostname or "@" in parts.path + parts.query + parts.fragment:
            raise unusable
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        authorization = f"Basic {base64.b64encode(login.encode()).decode()}" if login != ":" else None
        return cls(variable, parts.hostname, port, authorization)

    def failure(self, problem: str) -> ExplainedFailure:
        return ExplainedFailure(f"the proxy in ${self.variable} {problem}")

    def refusal(self, status: int) -> ExplainedFailure:
        if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            return self.failure("wants a valid login (407): give it as http://USER:PASSWORD@HOST:PORT")
        return self.failure(f"answered {status}")

    async def open_tunnel(self, connected: socket.socket, origin: Origin) -> None:
        """Ask the proxy to join the socket to the origin."""
        target = f"[{origin.host}]:{origin.port}" if ":" in origin.host else f"{origin.host}:{origin.port}"
        login = f"Proxy-Authorization: {self.authorization}\r\n" if self.authorization else ""
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(connected, f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n".encode())
        answer = b""
        # Byte by byte, since what follows the head belongs to the site.
        while not answer.endswith((b"\n\r\n", b"\n\n")):
            if len(answer) > _MAX_ANSWER or not (byte := await loop.sock_recv(connected, 1)):
                raise self.failure("gave no valid answer")
            answer += byte
        if not (status := re.match(rb"HTTP/1\.\d +(\d{3})", answer)):
            raise self.failure("gave no valid answer")
        if not status[1].startswith(b"2"):
            raise self.refusal(int(status[1]))


def proxy_for(origin: Origin) -> CompanyProxy | None:
    variable, url = _setting(f"{origin.scheme}_proxy")
    if not url or any(_exempts(entry, origin) for entry in _setting("no_proxy")[1].replace(",", " ").split()):
        return None
    return CompanyProxy.parse(variable, url)


def _setting(name: str) -> tuple[str, str]:
    variable = name if os.environ.get(name) else name.upper()
    return variable, os.environ.get(variable, "").strip()


def _exempts(entry: str, origin: Origin) -> bool:
    """An entry of NO_PROXY is `*`, an address, a network, or a domain with all its subdomains; `:PORT` narrows it."""
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, port = entry.rpartition(":")
        if port != str(origin.port):
            return False
    if address := ip_literal(origin.host):
        try:
            return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
        except ValueError:
            return False
    return f".{origin.host}".endswith(f".{entry.lower().strip('*.')}")
