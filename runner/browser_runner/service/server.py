"""Starting the service, and shutting it down."""

import asyncio
import gc
import os
import resource
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address
from types import FrameType
from urllib.parse import urlsplit

import uvicorn

from browser_runner.errors import InputError
from browser_runner.run.cdp import MAX_MESSAGE
from browser_runner.run.own_ports import announce
from browser_runner.sandbox.engine import open_engine
from browser_runner.service.app import create_app
from browser_runner.service.config import Config
from browser_runner.service.core import Service
from browser_runner.service.policies import Policies
from browser_runner.service.stderr import drop_what_cannot_be_logged
from browser_runner.store.database import Store
from browser_runner.terminal import say
from browser_runner.web.guard import parse_own_url
from browser_runner.web.tokens import Role, Tokens, find_token, given_token
from browser_runner_proxy.http import Origin

MAX_CONNECTIONS = 2000
_SHORT_TOKEN = 16


def serve(config: Config, store: Store, listen: str, url_texts: Sequence[str]) -> None:
    """Returns after SIGTERM or Ctrl-C, when every run has ended and every sandbox is gone."""
    drop_what_cannot_be_logged()
    policies = Policies(config.policies, config.spec)
    policies.check(store)
    urls = [parse_own_url(text) for text in url_texts]
    if urls and not config.settings.console_url:
        config = replace(config, settings=replace(config.settings, console_url=f"{urls[0]}/console/"))
    tokens = Tokens({role: find_token(store, role) for role in Role})
    host, port = _parse_address(listen)
    with _listen(host, port) as sock, announce(config.settings.home, port := sock.getsockname()[1]):
        own = parse_own_url(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        engine = open_engine(config.settings)
        engine.describe()
        if not (config.spec.image or config.settings.image):
            engine.build_image()
        with suppress(ValueError, OSError):
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
        os.umask(0o077)  # For the files that runs bring out.
        _introduce(config, policies, own, is_exposed=not ip_address(sock.getsockname()[0]).is_loopback)
        asyncio.run(_serve(lambda: Service(config, policies, store, engine, tokens), sock, [*urls, own]))


async def _serve(make_service: Callable[[], Service], sock: socket.socket, urls: Sequence[Origin]) -> None:
    service = make_service()
    options = uvicorn.Config(
        create_app(service, urls),
        lifespan="off",
        # Its log would quote URLs, and a run's CDP URL is a credential.
        log_level="critical",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        # Clients keep an idle connection for 5 s, and load balancers for 60. No request of theirs may meet its close.
        timeout_keep_alive=65,
        timeout_graceful_shutdown=2,
        ws_max_size=MAX_MESSAGE,
        ws_per_message_deflate=False,
        ws_ping_timeout=120,
    )
    gc.freeze()
    try:
        service.open()
        await _ApiServer(options, service).serve([sock])
    finally:
        await service.pool.aclose()


class _ApiServer(uvicorn.Server):
    def __init__(self, options: uvicorn.Config, service: Service) -> None:
        super().__init__(options)
        self._service = service
        self._is_urgent = False
        if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
            signal.signal(signal.SIGHUP, self.handle_exit)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal cuts the grace short. Nothing cuts short the removal of the sandboxes."""
        self._is_urgent, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The port stays open until the runs have ended: their clients fetch results, and people answer questions."""
        say(f"runner: shutting down. Live runs: {len(self._service.live)}.")
        await self._service.aclose(lambda: self._is_urgent)
        await super().shutdown(sockets)


def _parse_address(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        address = urlsplit(f"//{text.strip()}")
        if address.hostname and address.port is not None and address.netloc == text.strip() and "@" not in text:
            return address.hostname, address.port
    raise InputError(f"--listen {text}: give HOST:PORT, such as 127.0.0.1:8420, 0.0.0.0:8420 or [::1]:8420.")


def _listen(host: str, port: int) -> socket.socket:
    try:
        sock = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(f"--listen {host}:{port}: {cause}. Name another address or port.") from None
    # Connections inherit it. Without it, an event that follows another waits 40 ms for an acknowledgement.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _introduce(config: Config, policies: Policies, own: Origin, *, is_exposed: bool) -> None:
    say(f"runner: serving at {own} with the policies: {', '.join(policies.names()) or 'none yet'}")
    say(f"runner: the console is at {own}/console/")
    for role in Role:
        if (token := given_token(config.settings, role)) is None:
            say(f"runner: `{role.command}` prints the {role} token, for {role.variable}.")
        elif len(token) < _SHORT_TOKEN:
            say(f"runner: {role.variable} is short enough to be guessed. `runner key` prints a good one.")
    if is_exposed:
        say("runner: this port speaks plain HTTP. Beyond a private network, put it behind a TLS proxy.")
