"""Ask the site whether it still knows the login, with GETs of the gate's own."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace
from http import HTTPStatus

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.interfaces import Upstream
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Tier, Verdict
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.login import Probe, ProbeAnswer
from browser_runner_proxy.secrets.oauth.grants import REFRESH
from browser_runner_proxy.secrets.oauth.token_jar import Slot
from browser_runner_proxy.secrets.run_secrets import RunSecrets, Sent
from browser_runner_proxy.secrets.scrubbing.codings import Withheld, decoded
from browser_runner_proxy.secrets.signed_out import (
    has_sign_in_form,
    is_lasting,
    is_sign_in_target,
    redirect_of,
)

# A run makes its first few checks at once, and then one in each interval, in seconds.
BURST = 5
INTERVAL = 2.0
_MAX_REDIRECTS = 8
_MAX_CANDIDATES = 12
_NO_ANSWER = ProbeAnswer(0, "")
_AS_A_TAB = [("Accept", "text/html,*/*;q=0.8"), ("Sec-Fetch-Site", "none"), ("Sec-Fetch-Dest", "document")]


class Prober:
    def __init__(self, secrets: RunSecrets, upstream: Upstream) -> None:
        self._secrets, self._upstream = secrets, upstream
        self._turn = asyncio.Lock()
        self._due = 0.0
        self._latest: tuple[float, Probe, bool | None] | None = None
        self._candidates: dict[str, Probe] = {}
        self.user_agent = secrets.login.user_agent

    def note_success(self, asked: HttpRequest, sent: Sent) -> None:
        """Remember a call that worked with the login. In a single-page app, only such a call can be the probe."""
        is_call = asked.method == "GET" and asked.headers.get("sec-fetch-dest") in ("empty", None)
        if is_call and len(self._candidates) < _MAX_CANDIDATES and is_lasting(asked.target):
            probe = Probe(asked.url, _NO_ANSWER)
            for spot, token in sent.tokens:
                if spot.place.kind == "header" and token.jar is self._secrets.token_jar:
                    text = asked.headers.get(spot.place.field) or ""
                    if text.endswith(spot.text):
                        probe = Probe(asked.url, _NO_ANSWER, token.name, spot.place.field, text.removesuffix(spot.text))
            self._candidates.setdefault(asked.url, probe)

    async def find(self, urls: Iterable[str]) -> Probe | None:
        """The first of these URLs, or of the calls that pages have made, that answers only with the login."""
        given = [Probe(url, _NO_ANSWER) for url in urls][:_MAX_CANDIDATES]
        for probe in (*given, *self._candidates.values()):
            signed_in = await self._ask(probe, with_login=True)
            if signed_in.status == HTTPStatus.OK and not signed_in.has_form:
                signed_out = await self._ask(probe, with_login=False)
                if _is_telling(signed_out) and signed_out != signed_in:
                    return replace(probe, signed_out=signed_out)
        return None

    async def is_signed_in(self, url: str | None = None) -> bool | None:
        """By the login's probe or, if it has none, by `url`. None if the answers do not tell."""
        probe, since = self._secrets.login.probe or (url and Probe(url, _NO_ANSWER)), time.monotonic()
        if not probe:
            return None
        async with self._turn:
            # Callers that waited together share one answer, if it was asked for after they came.
            if self._latest is None or self._latest[0] < since or self._latest[1] != probe:
                self._due = max(self._due + INTERVAL, time.monotonic() - (BURST - 1) * INTERVAL)
                await asyncio.sleep(max(0, self._due - time.monotonic()))
                self._latest = time.monotonic(), probe, await self._judge(probe)
            return self._latest[2]

    async def _judge(self, probe: Probe) -> bool | None:
        if probe.signed_out == _NO_ANSWER and is_sign_in_target(parse_url(probe.url)[1]):
            return None
        answer = await self._ask(probe, with_login=True)
        if answer.status == HTTPStatus.UNAUTHORIZED and self._secrets.can_renew():
            return None  # The token may only have expired, and then the page renews it.
        if probe.signed_out != _NO_ANSWER:
            if answer == probe.signed_out or (answer.has_form and probe.signed_out.has_form):
                return False
            return True if answer.status == HTTPStatus.OK and not answer.has_form else None
        if not _is_telling(answer):
            return None
        without = await self._ask(probe, with_login=False)
        if not _is_telling(without):
            return None
        if without != answer:
            return True if answer.status == HTTPStatus.OK else None
        return False if answer.has_form or is_sign_in_target(answer.url) else None

    async def _ask(self, probe: Probe, *, with_login: bool) -> ProbeAnswer:
        """Follow redirects as far as the policy allows each as a read."""
        request, answer = HttpRequest("GET", *parse_url(probe.url)), _NO_ANSWER
        for _ in range(_MAX_REDIRECTS):
            try:
                decision = decide(self._secrets.policy, Request.parse(request))
                if (decision.verdict, decision.tier) != (Verdict.ALLOWED, Tier.READ):
                    break
                response = await self._get(request, probe, with_login=with_login and decision.credentials)
            except (OSError, ValueError, Withheld):
                return _NO_ANSWER
            target = redirect_of(request, response)
            if target is None:
                return ProbeAnswer(response.status, address_of(request), has_sign_in_form(response))
            request = HttpRequest("GET", *target)
            answer = ProbeAnswer(response.status, address_of(request))
        return answer

    async def _get(self, request: HttpRequest, probe: Probe, *, with_login: bool) -> HttpResponse:
        secrets = self._secrets
        fields = [("User-Agent", self.user_agent or "Mozilla/5.0")]
        fields += [("Accept", "*/*")] if probe.token else _AS_A_TAB
        if not with_login:
            return decoded(await self._upstream.fetch(replace(request, headers=Headers(fields)), "probe"))
        fields += [("Cookie", secrets.cookie_header(request)), *self._token_header(probe)]
        sent = secrets.swap(replace(request, headers=Headers(fields)))
        response = await self._upstream.fetch(sent.request, "probe")
        # The answer may rotate the login.
        sent.cookies.capture(response.headers, secrets.watchlist(request.origin))
        return decoded(response)

    def _token_header(self, probe: Probe) -> list[tuple[str, str]]:
        if probe.token is None:
            return []
        jar = self._secrets.token_jar
        for name, grant in jar.grants().items():
            for role, value in grant.tokens.items():
                if role != REFRESH and probe.token in jar.names(slot := Slot(name, role)):
                    return [(probe.header, probe.scheme + jar.shown(slot, value))]
        raise ValueError("the login no longer has the probe's token")


def address_of(request: HttpRequest) -> str:
    """Java servers put the session's id after a semicolon."""
    return f"{request.origin}{request.path.partition(';')[0]}"


def _is_telling(answer: ProbeAnswer) -> bool:
    return 0 < answer.status < 500 and answer.status != HTTPStatus.TOO_MANY_REQUESTS
