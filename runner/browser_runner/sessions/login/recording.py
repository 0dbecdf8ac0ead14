"""What was seen while a person signed in, and the login that follows from it. No browser is named here."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from browser_runner.errors import SignInNeeded
from browser_runner.sessions.importers.json_files import parse_document
from browser_runner.sessions.importers.select import select
from browser_runner.sessions.login.signed_out import Step, is_sign_in_path, sign_in_page
from browser_runner.sessions.report import Report
from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.login import Login

# In a form, in JSON or in a multipart body.
_GRANT = re.compile(rb"""\bgrant_type["'=:\s]+(authorization_code|refresh_token|password)\b""")


class LoginRecording:
    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites = sites
        # The name and value of each cookie that the first page gave. While that is None, no cookie counts as new.
        self.first_cookies: set[tuple[str, str]] | None = None
        self._steps: list[Step] = []
        self._token_endpoints: dict[bytes, Step] = {}

    def page(self, method: str, url: str, status: int) -> None:
        """Note a response to a top-level navigation, redirects included."""
        if step := _step(url, method, status):
            self._steps.append(step)

    def posted(self, url: str, body: bytes, from_url: str) -> None:
        """Note a POST that succeeded. The tokens of other sites' pages are not ours to refresh."""
        grant, step, sender = _GRANT.search(body), _step(url), _step(from_url)
        if grant and step and sender and self._is_ours(sender.origin):
            self._token_endpoints[grant[1]] = step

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

    def login(self, state: Mapping[str, Any], user_agent: str, final_urls: Iterable[str]) -> tuple[Login, Report]:
        """`state` is the browser's storageState, and `final_urls` are where its tabs ended."""
        try:
            login, report = select(parse_document(dict(state)), self._sites)
        except ValueError as error:
            raise SignInNeeded(f"Nothing was stored: in the browser, {error}") from None

        first = self.first_cookies
        gained = tuple(each for each in login.cookies if first is not None and (each.name, each.value) not in first)
        report.is_as_it_began = not describe(replace(login, cookies=gained)).shielded
        ends = list(filter(None, map(_step, final_urls)))
        if ends and not any(self._is_ours(end.origin) for end in ends):
            report.warnings.append(f"You ended on {ends[0].origin.site}, which is not kept. To keep it, use --site.")
        endpoint = self._token_endpoints.get(b"refresh_token") or next(iter(self._token_endpoints.values()), None)
        if endpoint and not self._is_ours(endpoint.origin):
            report.warnings.append(
                f"Tokens come from {endpoint.origin.site}, so runs cannot refresh them unless --site names it too."
            )
        signed_out = sign_in_page(self._steps, self._is_ours, {end.address for end in ends})
        token_endpoint = endpoint.address if endpoint else None
        return replace(login, user_agent=user_agent, token_endpoint=token_endpoint, signed_out=signed_out), report

    def _is_ours(self, origin: Origin) -> bool:
        return any(site.matches(origin) for site in self._sites)


def _step(url: str, method: str = "GET", status: int = 200) -> Step | None:
    try:
        origin, target = parse_url(url)
    except ValueError:
        return None
    path, _, query = target.partition("?")
    # Java servers put the session's id after a semicolon.
    return Step(method, origin, path.partition(";")[0], query, status)
