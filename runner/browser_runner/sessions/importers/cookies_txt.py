"""The Netscape cookies.txt format, as curl, wget, yt-dlp and browser extensions write it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from browser_runner.sessions.importers import fields
from browser_runner.sessions.importers.contents import Contents, Entry
from browser_runner_proxy.policy.sites import Site, registrable_domain
from browser_runner_proxy.secrets.cookies.cookie import Cookie

_HTTP_ONLY = "#httponly_"
_LAYOUT = (
    "A line of cookies.txt has seven fields, with tabs between them: domain, TRUE or FALSE for subdomains, path, "
    "TRUE or FALSE for Secure, expiry, name, value.\n"
    "These work too, alone in the file: a storageState, a JSON list of cookies, a Cookie header, a request copied "
    "as cURL, and rows of DevTools' table of cookies."
)


def parse_cookies_txt(text: str, sites: Sequence[Site]) -> Contents:
    contents = Contents()
    for number, raw in enumerate(text.split("\n"), 1):
        # Joined files have a byte order mark in the middle.
        line = raw.lstrip("\ufeff").strip()
        is_marked = line.lower().startswith(_HTTP_ONLY)
        if not line or (line.startswith("#") and not is_marked):
            continue
        try:
            entry = _entry(line[len(_HTTP_ONLY) :] if is_marked else line, is_marked or None, sites)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}.\n{_LAYOUT}") from None
        if entry:
            contents.add(entry)
        else:
            contents.drop(f"line {number}", "its domain is not a host name")
    return replace(contents, entries=_settle_http_only(contents.entries))


def _entry(line: str, http_only: bool | None, sites: Sequence[Site]) -> Entry | None:
    # Pasting turns tabs into spaces, and an editor trims the tab before an empty value.
    parts = [part.strip(" ") for part in line.split("\t", 7)] if "\t" in line else line.split(None, 6)
    if len(parts) not in (6, 7):
        raise ValueError("it has too many fields" if len(parts) > 7 else "it has too few fields")
    domain, subdomains, path, secure, expires, name, value = [*parts, ""][:7]
    host, port = fields.host_and_port(_without_pythons_suffix(domain, sites))
    cookie = Cookie(
        name,
        value,
        host or "",
        path or "/",
        host_only=not _field("second", fields.flag, subdomains),
        secure=bool(_field("fourth", fields.flag, secure)),
        expires=_field("fifth", fields.expiry, expires),
        http_only=http_only,
    )
    return Entry(cookie, port) if host else None


def _without_pythons_suffix(domain: str, sites: Sequence[Site]) -> str:
    """Python's cookie jar adds ".local" to a host that has no dot, such as localhost. A real .local name stays."""
    bare, named = domain.removesuffix(".local"), {site.host for site in sites}
    host = bare.strip(".[]")
    return bare if "." not in host and host in named and domain.lstrip(".") not in named else domain


def _field[T](place: str, read: Callable[[str], T], text: str) -> T:
    try:
        return read(text)
    except ValueError as error:
        raise ValueError(f"the {place} field {error}") from None


def _settle_http_only(entries: list[Entry]) -> list[Entry]:
    """wget and yt-dlp mark nothing, so a missing mark means "no" only where a cookie of the same site has one."""

    site = cache(lambda domain: registrable_domain(domain) or domain)
    marked = {site(entry.cookie.domain) for entry in entries if entry.cookie.http_only}
    return [
        replace(entry, cookie=replace(entry.cookie, http_only=bool(entry.cookie.http_only)))
        if marked and site(entry.cookie.domain) in marked
        else entry
        for entry in entries
    ]
