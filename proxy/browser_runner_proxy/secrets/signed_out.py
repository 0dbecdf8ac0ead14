"""Tell from responses that the site may no longer know the login. `sign_out_check.py` decides."""

import re
from dataclasses import dataclass
from html import unescape
from urllib.parse import parse_qsl, urljoin

from browser_runner_proxy.http import HttpRequest, HttpResponse, Origin
from browser_runner_proxy.policy.globs import Glob
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.cookies.swap import is_navigation
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.values.guesses import is_opaque

# How much of a page is searched for a sign-in form.
MAX_PAGE = 512 * 1024
_REMEMBERED = 64
_SIGN_IN_PATH = re.compile(
    r"/((wp-|user[-_]?)?(log[-_]?[io]n|sign[-_]?[io]n|anmelden|connexion)|sessions?/new)(\.\w+)?/?$", re.IGNORECASE
)
_PASSWORD_TYPE = re.compile(rb"""type\s*=\s*["']?password""", re.IGNORECASE)
_ACTION = re.compile(rb"""\saction\s*=\s*["']?([^\s"'>]+)""", re.IGNORECASE)

type Address = tuple[Origin, str]


def is_sign_in_path(path: str) -> bool:
    return _SIGN_IN_PATH.search(path) is not None


def is_sign_in_target(target: str) -> bool:
    """By its path, or by a query such as `?action=login`."""
    path, _, query = target.partition("?")
    return is_sign_in_path(path) or any(_SIGN_IN_PATH.fullmatch(f"/{value}") for _, value in parse_qsl(query))


def is_lasting(target: str) -> bool:
    """Whether a URL can be kept as a probe: an opaque part may be a token, or a code that works only once."""
    return not any(map(is_opaque, re.split(r"[/?&=]", target)))


def is_html(response: HttpResponse) -> bool:
    return "html" in (response.headers.get("content-type") or "html").lower()


def has_sign_in_form(response: HttpResponse) -> bool:
    """Whether the page has exactly one password field, and that is not for a new password."""
    if not (is_html(response) and _PASSWORD_TYPE.search(response.body, 0, MAX_PAGE)):
        return False
    from html.parser import HTMLParser  # Few pages get this far.

    fields: list[dict[str, str | None]] = []

    class Inputs(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            if tag == "input" and (dict(attrs).get("type") or "").lower() == "password":
                fields.append(dict(attrs))

    Inputs().feed(response.body[:MAX_PAGE].decode("latin-1").replace("<![", "<!--["))
    return len(fields) == 1 and "new-password" not in (fields[0].get("autocomplete") or "").lower()


def posts_to(response: HttpResponse, origin: Origin) -> bool:
    """Whether the page has a form for that origin, as single sign-on has to send the browser back with its answer."""
    actions = _ACTION.findall(response.body, 0, MAX_PAGE)
    return any(unescape(action.decode("latin-1")).startswith(f"{origin}/") for action in actions)


def redirect_of(request: HttpRequest, response: HttpResponse) -> Address | None:
    location = response.headers.get("location")
    try:
        return parse_url(urljoin(request.url, location)) if location and 300 <= response.status < 400 else None
    except ValueError:
        return None


def is_signed_out_page(login: Login, origin: Origin, target: str) -> bool:
    """Whether one of the login's `--signed-out` patterns matches."""
    return any(_matches(pattern, login, origin, target) for pattern in login.signed_out_patterns)


def _matches(pattern: str, login: Login, origin: Origin, target: str) -> bool:
    if "?" not in pattern:
        target = target.partition("?")[0]
    if pattern.startswith("/"):
        url = target if login.covers(origin) else None
    else:
        url = f"{origin if '://' in pattern or pattern.startswith('*') else origin.site}{target}"
    glob = Glob.parse(pattern.partition("#")[0].removesuffix("/"))
    return url is not None and (glob.matches(url) or glob.matches(url.removesuffix("/")))


@dataclass(frozen=True, slots=True)
class Visit:
    """A request, and the one that began its chain of redirects.

    `had_login` is false where the browser left the login out, as a fresh context does. With `renews`, the request
    brings the browser back from single sign-on, which has vouched for the login.
    """

    request: HttpRequest
    first: HttpRequest
    had_login: bool
    renews: bool = False


class Visits:
    """Follows a run's navigations."""

    def __init__(self) -> None:
        self._redirected: dict[Address, Visit] = {}
        self._last: Visit | None = None
        # The origin that sent the login to another site, and whether that site has since been shown its part of it.
        self._left: Origin | None = None
        self._vouched = False

    def begin(self, request: HttpRequest, *, takes_login: bool, carries_login: bool, lacks_login: bool) -> Visit:
        earlier = self._redirected.pop((request.origin, request.target), None)
        if not is_navigation(request):
            return Visit(request, earlier.first if earlier else request, carries_login)
        # Another site's page, such as a sign-in page, counts if the login's site led there.
        led_by = earlier or self._last
        had_login = not lacks_login if takes_login else bool(led_by and led_by.had_login)
        renews = self._vouched and request.origin == self._left
        if request.origin == self._left or not (earlier or request.headers.get("referer") or request.body):
            self._left, self._vouched = None, False
        elif self._left and carries_login:
            self._vouched = True
        self._last = Visit(request, earlier.first if earlier else request, had_login or renews, renews)
        return self._last

    def answered(self, visit: Visit, response: HttpResponse) -> None:
        if target := redirect_of(visit.request, response):
            self._redirected[target] = visit
            if len(self._redirected) > _REMEMBERED:
                del self._redirected[next(iter(self._redirected))]
            leaves = is_navigation(visit.request) and target[0] != visit.request.origin
            if leaves and visit.had_login and self._left is None:
                self._left = visit.request.origin
