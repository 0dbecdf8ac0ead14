"""Find out whether a login has ended: watch responses for signs of it, and confirm a sign with a GET of our own."""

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
from browser_runner_proxy.secrets.cookies.swap import is_navigation
from browser_runner_proxy.secrets.login import Probe, ProbeAnswer
from browser_runner_proxy.secrets.oauth.grants import REFRESH
from browser_runner_proxy.secrets.oauth.token_jar import Slot
from browser_runner_proxy.secrets.run_secrets import RunSecrets, Sent
from browser_runner_proxy.secrets.scrubbing.codings import Withheld, decoded
from browser_runner_proxy.secrets.signed_out import (
    Address,
    Visit,
    has_sign_in_form,
    is_lasting,
    is_sign_in_target,
    is_signed_out_page,
    posts_to,
    redirect_of,
)

# A run makes its first few checks at once, and then one in each interval, in seconds.
BURST = 5
INTERVAL = 2.0
# A call that got 401 while the login worked is not looked into again for this long.
_CLEARED_FOR = 30.0
_MAX_REDIRECTS = 8
_MAX_CANDIDATES = 12
_NO_ANSWER = ProbeAnswer(0, "")
_AS_A_TAB = [("Accept", "text/html,*/*;q=0.8"), ("Sec-Fetch-Site", "none"), ("Sec-Fetch-Dest", "document")]


class SignOutCheck:
    def __init__(self, secrets: RunSecrets, upstream: Upstream) -> None:
        self.prober = Prober(secrets, upstream)
        self._secrets = secrets
        self._cleared: dict[str, float] = {}

    async def has_ended(self, visit: Visit, sent: Sent, answer: HttpResponse) -> bool:
        """Only a request that had the login can show that it has ended."""
        request, login = visit.request, self._secrets.login
        if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) and not sent.tokens:
            self._note_computed(request)
        if not visit.had_login or self._secrets.withholds_in_clear(request.origin):
            return False
        self.prober.user_agent = self.prober.user_agent or request.headers.get("user-agent")
        if self._is_named_page(visit, answer):
            # Sites also send there whoever lacks a right, and a job can make up a Referer.
            if not (login.probe and await self._is_signed_in(sent)):
                return True
            self._secrets.notices.turned_away(visit.first)
            return False
        if not (sign := self._sign(visit, answer)):
            if answer.status == HTTPStatus.OK and sent.cookies.carries_login:
                self.prober.note_success(request, sent)
            return False
        can_repeat = visit.first.method == "GET" and self._secrets.takes_login(visit.first.origin)
        is_signed_in = await self._is_signed_in(sent, visit.first.url if can_repeat and not sent.tokens else None)
        if is_signed_in is None:
            self._secrets.notices.maybe_signed_out(visit.first, sign, has_probe=login.probe is not None)
        if is_signed_in is not False and answer.status == HTTPStatus.UNAUTHORIZED and len(self._cleared) < 1000:
            self._cleared[_address(request)] = time.monotonic() + _CLEARED_FOR
        return is_signed_in is False

    async def _is_signed_in(self, sent: Sent, url: str | None = None) -> bool | None:
        """A probe with a newer sign-in says nothing for the one that the request had, which then counts as ended."""

        def is_current() -> bool:
            return self._secrets.store.read().version.sign_in == sent.sign_in

        answer = is_current() and await self.prober.is_signed_in(url)
        return is_current() and answer

    def _is_named_page(self, visit: Visit, answer: HttpResponse) -> bool:
        """Whether the site sent the browser to a `--signed-out` page. A job that opens one itself proves nothing."""
        request, login = visit.request, self._secrets.login
        if is_signed_out_page(login, request.origin, request.target):
            headers = request.headers
            led_there = (
                visit.first is not request
                or headers.get("referer")
                or headers.get("sec-fetch-site") not in (None, "none")
            )
            is_page = answer.status == HTTPStatus.OK and request.method == "GET" and is_navigation(request)
            is_sent_back = request.origin != visit.first.origin and posts_to(answer, visit.first.origin)
            return is_page and bool(led_there) and not is_sent_back
        target = self._redirect(request, answer)
        return target is not None and is_signed_out_page(login, *target)

    def _sign(self, visit: Visit, answer: HttpResponse) -> str | None:
        request = visit.request
        if answer.status == HTTPStatus.UNAUTHORIZED:
            is_cleared = self._cleared.get(_address(request), 0) > time.monotonic()
            # A page that can renew its token does that now, and then the refresh shows whether the login has ended.
            is_ours = self._secrets.takes_login(request.origin)
            return "a 401" if is_ours and not (is_cleared or self._secrets.can_renew()) else None
        if target := self._redirect(request, answer):
            is_sign = is_sign_in_target(target[1]) and not is_sign_in_target(request.target)
            return "a redirect to a sign-in page" if is_sign else None
        is_ours = self._secrets.takes_login(visit.first.origin)
        return "a sign-in form" if is_ours and is_navigation(request) and has_sign_in_form(answer) else None

    def _redirect(self, request: HttpRequest, answer: HttpResponse) -> Address | None:
        """Where one of the login's sites redirects to, unless that is another, which may renew the login unasked."""
        target = redirect_of(request, answer) if self._secrets.takes_login(request.origin) else None
        is_single_sign_on = target and target[0] != request.origin and self._secrets.takes_login(target[0])
        return None if is_single_sign_on else target

    def _note_computed(self, request: HttpRequest) -> None:
        secrets, header = self._secrets, request.headers.get("authorization")
        if header and secrets.takes_login(request.origin) and not secrets.index.names_in(header.encode("latin-1")):
            stored = secrets.token_jar.stored()
            names = [value.name for value in (*stored.in_cookies, *stored.in_storage) if value.shielded]
            if names and not secrets.is_stand_in(header.rpartition(" ")[2]):
                secrets.notices.computed_credential(request.origin, names)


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
                return ProbeAnswer(response.status, _address(request), has_sign_in_form(response))
            request = HttpRequest("GET", *target)
            answer = ProbeAnswer(response.status, _address(request))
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


def _address(request: HttpRequest) -> str:
    """Java servers put the session's id after a semicolon."""
    return f"{request.origin}{request.path.partition(';')[0]}"


def _is_telling(answer: ProbeAnswer) -> bool:
    return 0 < answer.status < 500 and answer.status != HTTPStatus.TOO_MANY_REQUESTS
