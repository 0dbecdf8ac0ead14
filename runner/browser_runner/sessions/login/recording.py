"""What was seen during a sign-in, and the login that follows from it. It is the same for every kind of browser."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from browser_runner.errors import SignInNeeded
from browser_runner.sessions.importers.json_files import parse_document
from browser_runner.sessions.importers.select import select
from browser_runner.sessions.login.signed_out import Navigation, sign_in_page
from browser_runner.sessions.login.traffic import Traffic
from browser_runner.sessions.report import LoginReport
from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.learning import Observation, learn
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.signed_out import is_sign_in_path

# A password, a one-time code or an identity provider's answer: in a form, in JSON or in a multipart body.
_PROOF_OF_IDENTITY = re.compile(
    rb"""(?:pass(?:word|wd|code|phrase)?|pwd|otp|SAMLResponse|clientDataJSON|(?<!\w)(?:code|pin))"""
    rb"""(?:(?:%5D|\])?=[^&]|\]?"\s*:\s*"[^"]|\]?"\r\n)""",
    re.IGNORECASE,
)
_ONE_TIME_NAME = re.compile("code|state|ticket|token|nonce|key|sid", re.IGNORECASE)


class LoginRecording:
    def __init__(self, url: str, sites: Sequence[Site], traffic: Traffic) -> None:
        self._url = url
        self._sites = sites
        self._traffic = traffic
        # The name and value of each cookie that the first page gave. While that is None, no cookie counts as new.
        self.first_cookies: set[tuple[str, str]] | None = None
        self._steps: list[Navigation] = []

    def page(self, method: str, url: str, status: int) -> None:
        """Note a response to a top-level navigation, redirects included."""
        if step := _step(url, method, status):
            self._steps.append(step)

    @property
    def pages_shown(self) -> list[str]:
        return [step.address for step in self._steps if not step.is_redirect]

    def is_first_address(self, url: str) -> bool:
        step = _step(url)
        return step is not None and step.address in self.pages_shown[:1]

    def is_for_signing_in(self, url: str) -> bool:
        """Whether the address is named like a sign-in page, or is another site's, such as an identity provider's."""
        step = _step(url)
        return step is not None and (is_sign_in_path(step.path) or not self._is_ours(step.origin))

    def login(
        self, state: Mapping[str, Any], user_agent: str | None, final_urls: Iterable[str]
    ) -> tuple[Login, LoginReport]:
        """`state` is the browser's storageState, and `final_urls` are where its tabs ended."""
        try:
            login, report = select(parse_document(dict(state)), self._sites)
        except ValueError as error:
            raise SignInNeeded(f"Nothing was stored: in the browser, {error}") from None
        observations = self._traffic.observations()
        login = learn(login, observations)
        report.after_sign_in = _after_sign_in(observations)
        if self._traffic.is_full:
            report.warnings.append("The browser made more requests than are recorded. The last ones taught nothing.")

        first = self.first_cookies
        gained = tuple(each for each in login.cookies if first is not None and (each.name, each.value) not in first)
        report.is_as_it_began = not describe(replace(login, cookies=gained)).shielded
        ends = {url: step for url in final_urls if (step := _step(url))}
        if ends and not any(self._is_ours(end.origin) for end in ends.values()):
            site = next(iter(ends.values())).origin.site
            report.warnings.append(f"You ended on {site}, which is not kept. To keep it, use --site.")
        page = sign_in_page(self._steps, self._is_ours, {end.address for end in ends.values()})
        patterns = (page,) if page else ()
        return replace(
            login, user_agent=user_agent, signed_out_patterns=patterns, start_url=self._start_url(ends)
        ), report

    def _start_url(self, ends: Mapping[str, Navigation]) -> str | None:
        """A page that is safe to open again: the first address if the sign-in led back to it, or else the last."""
        first = _step(self._url)
        came_back = first and any(end.address == first.address for end in ends.values())
        for url in [self._url] * bool(came_back) + list(ends):
            step = _step(url)
            methods = {each.method for each in self._steps if step and each.address == step.address}
            if step and not self.is_for_signing_in(url) and methods != {"POST"}:
                parts = urlsplit(url)
                pairs = parse_qsl(parts.query) + parse_qsl(parts.fragment.rpartition("?")[2])
                is_one_time = ";" in parts.path or any(_ONE_TIME_NAME.search(k) or len(v) > 30 for k, v in pairs)
                return step.address if is_one_time or parts.username else url
        return None

    def _is_ours(self, origin: Origin) -> bool:
        return any(site.matches(origin) for site in self._sites)


def _after_sign_in(observations: Sequence[Observation]) -> list[Observation]:
    """What was sent once the person had proved who they are, so that no step of a sign-in is offered as a read."""
    posts = [
        (at, each) for at, each in enumerate(observations) if each.request.method not in ("GET", "HEAD", "OPTIONS")
    ]
    proofs = [at for at, it in posts if is_sign_in_path(it.request.path) or _PROOF_OF_IDENTITY.search(it.request.body)]
    with_cookie = [at for at, each in posts if each.response and each.response.headers.get("set-cookie")]
    last = max([-1, *proofs, *with_cookie[:1]])
    while 0 <= last < len(observations) and (answer := observations[last].response) and answer.headers.get("location"):
        last += 1  # Where the sign-in redirects to is still part of it.
    return list(observations[last + 1 :])


def _step(url: str, method: str = "GET", status: int = 200) -> Navigation | None:
    try:
        origin, target = parse_url(url)
    except ValueError:
        return None
    path, _, query = target.partition("?")
    # Java servers put the session's id after a semicolon.
    return Navigation(method, origin, path.partition(";")[0], query, status)
