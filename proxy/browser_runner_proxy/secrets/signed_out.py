"""Tell from a response that the site no longer knows the login."""

from urllib.parse import urljoin

from browser_runner_proxy.http import Headers, HttpRequest, Origin
from browser_runner_proxy.policy.globs import Glob
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.cookies.swap import is_navigation
from browser_runner_proxy.secrets.login import Login


def shows_sign_in_page(login: Login, request: HttpRequest, status: int, headers: Headers) -> bool:
    """Whether the site sent the browser to its sign-in page. A job that opens that page itself proves nothing."""
    pattern = login.signed_out
    if pattern is None:
        return False
    if _matches(pattern, login, request.origin, request.target):
        led_there = request.headers.get("referer") or request.headers.get("sec-fetch-site") not in (None, "none")
        return status == 200 and request.method == "GET" and is_navigation(request) and bool(led_there)
    # A page fetches some things, such as its manifest, without the login, and is rightly turned away.
    meant_to_be_signed_in = is_navigation(request) or request.headers.get("cookie")
    location = headers.get("location")
    if not (300 <= status < 400 and location and meant_to_be_signed_in and login.covers(request.origin)):
        return False
    try:
        return _matches(pattern, login, *parse_url(urljoin(request.url, location)))
    except ValueError:
        return False


def _matches(pattern: str, login: Login, origin: Origin, target: str) -> bool:
    if "?" not in pattern:
        target = target.partition("?")[0]
    if pattern.startswith("/"):
        url = target if login.covers(origin) else None
    else:
        url = f"{origin if '://' in pattern or pattern.startswith('*') else origin.site}{target}"
    glob = Glob.parse(pattern.partition("#")[0].removesuffix("/"))
    return url is not None and (glob.matches(url) or glob.matches(url.removesuffix("/")))
