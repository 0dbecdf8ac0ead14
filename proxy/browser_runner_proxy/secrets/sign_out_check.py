"""Decide whether a response shows that the login has ended: by a `--signed-out` page, or a sign and the probe."""

import time
from http import HTTPStatus

from browser_runner_proxy.http import HttpRequest, HttpResponse
from browser_runner_proxy.interfaces import Upstream
from browser_runner_proxy.secrets.cookies.swap import is_navigation
from browser_runner_proxy.secrets.probe import Prober, address_of
from browser_runner_proxy.secrets.run_secrets import RunSecrets, Sent
from browser_runner_proxy.secrets.signed_out import (
    Address,
    Visit,
    has_sign_in_form,
    is_sign_in_target,
    is_signed_out_page,
    posts_to,
    redirect_of,
)

# A call that got 401 while the login worked is not looked into again for this long.
_CLEARED_FOR = 30.0
_MAX_CLEARED = 1000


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
        if is_signed_in is not False and answer.status == HTTPStatus.UNAUTHORIZED and len(self._cleared) < _MAX_CLEARED:
            self._cleared[address_of(request)] = time.monotonic() + _CLEARED_FOR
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
            is_cleared = self._cleared.get(address_of(request), 0) > time.monotonic()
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
