"""Read and write the Set-Cookie and Cookie headers."""

import calendar
import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from browser_runner_proxy.http import DEFAULT_PORTS, Headers, HttpRequest, Origin
from browser_runner_proxy.policy.sites import canonical_host, registrable_domain
from browser_runner_proxy.secrets.cookies.cookie import Cookie, SameSite, domain_matches, from_wire, is_secure, to_wire

MAX_LIFETIME = 400 * 86400
_MAX_ATTRIBUTE = 1024
_SPACE = " \t"
_CONTROL_BUT_TAB = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_SAME_SITE: dict[str, SameSite] = {"strict": "Strict", "lax": "Lax", "none": "None"}
_MONTHS = [name.lower() for name in "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()]  # noqa: SIM905
_DATE_TOKEN = re.compile(r"[^\t\x20-\x2f\x3b-\x40\x5b-\x60\x7b-\x7e]+")
_DATE_PARTS = {
    "time": re.compile(r"([0-9]{1,2}):([0-9]{1,2}):([0-9]{1,2})(?![0-9])"),
    "day": re.compile(r"[0-9]{1,2}(?![0-9])"),
    "month": re.compile("|".join(_MONTHS)),
    "year": re.compile(r"[0-9]{2,4}(?![0-9])"),
}


def parse_set_cookies(headers: Headers, request: HttpRequest, now: float) -> list[Cookie]:
    """The cookies of a response. As in Chromium, an Expires date is read by the site's clock, which may be wrong."""
    lines = headers.get_all("set-cookie")
    site_time = parse_date(headers.get("date") or "") if lines else None
    lag = 0 if site_time is None else now - site_time
    return [cookie for line in lines if (cookie := parse_set_cookie(line, request.origin, request.path, now, lag))]


def parse_set_cookie(line: str, origin: Origin, path: str, now: float, lag: float = 0) -> Cookie | None:
    """The cookie that Chromium would store for this line, if any. A deletion is a cookie that has expired.

    `lag` is how far the site's clock is behind ours.
    A partitioned cookie is put in the origin's own partition: no header names the top-level site.
    """
    if _CONTROL_BUT_TAB.search(line):
        return None
    pair, *rest = line.split(";")
    name, value = _split_pair(pair)
    attributes = {}
    for attribute in rest:
        key, _, text = attribute.partition("=")
        if len(text.strip(_SPACE)) <= _MAX_ATTRIBUTE:
            attributes[key.strip(_SPACE).lower()] = text.strip(_SPACE)
    scope = _scope(attributes.get("domain", ""), origin.host)
    if scope is None or ("secure" in attributes and not is_secure(origin)):
        return None
    given_path = from_wire(attributes.get("path", ""))
    if name.lower().startswith("__host-") and given_path != "/":
        return None
    cookie = Cookie(
        name=from_wire(name),
        value=from_wire(value),
        domain=scope[0],
        host_only=scope[1],
        path=given_path if given_path.startswith("/") else path.rpartition("/")[0] or "/",
        expires=_expiry(attributes, now, lag),
        secure="secure" in attributes,
        http_only="httponly" in attributes,
        same_site=_SAME_SITE.get(attributes.get("samesite", "").lower()),
        partition=own_partition(origin) if "partitioned" in attributes else None,
    )
    return None if cookie.flaw() else cookie


def own_partition(origin: Origin) -> str:
    return str(Origin(origin.scheme, registrable_domain(origin.host) or origin.host, DEFAULT_PORTS[origin.scheme]))


def _split_pair(pair: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    return (name.strip(_SPACE), value.strip(_SPACE)) if equals else ("", name.strip(_SPACE))


def _scope(attribute: str, host: str) -> tuple[str, bool] | None:
    """The cookie's domain, and whether it is host-only."""
    if not attribute:
        return host, True
    if attribute.endswith(".") or not attribute.isascii():
        return None
    try:
        domain = canonical_host(attribute.removeprefix("."))
    except ValueError:
        return None
    site = registrable_domain(host)
    if site is None:
        return (host, True) if domain == host else None
    return (domain, False) if domain_matches(host, domain) and domain_matches(domain, site) else None


def _expiry(attributes: dict[str, str], now: float, lag: float) -> float | None:
    if re.fullmatch(r"[+-]?[0-9]+", attributes.get("max-age", "")):
        return now + max(-1, min(int(attributes["max-age"]), MAX_LIFETIME))
    date = parse_date(attributes.get("expires", ""))
    return None if date is None else min(date + lag, now + MAX_LIFETIME)


def parse_date(text: str) -> float | None:
    found: dict[str, re.Match[str]] = {}
    for token in _DATE_TOKEN.findall(text.lower()):
        for part, pattern in _DATE_PARTS.items():
            if part not in found and (match := pattern.match(token)):
                found[part] = match
                break
    if len(found) < len(_DATE_PARTS):
        return None
    year = int(found["year"][0])
    year += 2000 if year < 70 else 1900 if year < 100 else 0
    hour, minute, second = map(int, found["time"].groups())
    try:
        date = datetime(year, _MONTHS.index(found["month"][0]) + 1, int(found["day"][0]), hour, minute, second, 0, UTC)
    except ValueError:
        return None
    return calendar.timegm(date.timetuple())


def format_set_cookie(cookie: Cookie, now: float) -> str:
    parts = [_pair(cookie.name, cookie.value)]
    # No attribute can spell such a path. It came from the request's URL, where the browser will find it too.
    if ";" not in cookie.path:
        parts.append(f"Path={to_wire(cookie.path)}")
    if not cookie.host_only:
        parts.append(f"Domain={cookie.domain}")
    if cookie.expires is not None:
        parts.append(f"Max-Age={max(0, math.ceil(cookie.expires - now))}")
    if cookie.same_site:
        parts.append(f"SameSite={cookie.same_site}")
    flags = {"Secure": cookie.secure, "HttpOnly": cookie.http_only, "Partitioned": cookie.partition}
    return "; ".join([*parts, *(flag for flag, is_set in flags.items() if is_set)])


def parse_cookies(headers: Headers) -> list[tuple[str, str]]:
    pairs = (_split_pair(pair) for line in headers.get_all("cookie") for pair in line.split(";"))
    return [(from_wire(name), from_wire(value)) for name, value in pairs if name or value]


def format_cookies(pairs: Iterable[tuple[str, str]]) -> str:
    return "; ".join(_pair(name, value) for name, value in pairs)


def _pair(name: str, value: str) -> str:
    return to_wire(f"{name}={value}" if name else value)
