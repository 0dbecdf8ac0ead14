"""Select the named sites' login from all that a source holds. Files, grants and sign-ins all come through here."""

import time
from collections.abc import Sequence
from dataclasses import replace

from browser_runner.errors import InputError
from browser_runner.sessions.importers.contents import Contents, Entry
from browser_runner.sessions.report import LoginReport, listed
from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.sites import Site, registrable_domain
from browser_runner_proxy.secrets.cookies.cookie import Cookie, CookieKey, domain_matches
from browser_runner_proxy.secrets.login import Login, OriginStorage, reaches


def check_sites(sites: Sequence[Site]) -> None:
    if not sites:
        raise InputError("A login needs the sites that it is for. Name one, such as example.com.")
    if any(site.is_everything for site in sites):
        raise InputError('A login cannot be for "*", which is every site. Name its sites, such as example.com.')


def select(contents: Contents, sites: Sequence[Site]) -> tuple[Login, LoginReport]:
    """Raises ValueError if nothing is left."""
    report = LoginReport(dropped=list(dict.fromkeys(contents.unusable)))
    login = Login(tuple(dict.fromkeys(sites)), _cookies(contents.entries, sites, report))
    login = replace(
        login, origins=_origins(contents.origins, login, report), user_agent=contents.user_agent, shield=contents.shield
    )
    if not login.cookies and not login.origins:
        raise ValueError(_nothing_left(sites, report))
    for site in login.sites:
        if not (own := login.for_sites([site])).cookies and not own.origins:
            report.warnings.append(f"There is no cookie or storage for {site}.")
    report.warnings += _wider_than_the_sites(login)
    return login, report


def _cookies(entries: Sequence[Entry], sites: Sequence[Site], report: LoginReport) -> tuple[Cookie, ...]:
    kept: dict[CookieKey, Entry] = {}
    now = time.time()
    for entry in entries:
        if not _belongs(entry, sites) or not _belongs(entry := replace(entry, cookie=_narrowed(entry.cookie)), sites):
            site = entry.cookie.domain + (f":{entry.port}" if entry.port else "")
            report.other_sites.setdefault(site, []).append(entry.cookie.name)
            continue
        cookie, what = entry.cookie, f"cookie {entry.cookie.name}"
        if why := _why_unusable(cookie, sites, now):
            report.dropped.append((what, why))
            continue
        if (earlier := kept.get(cookie.key)) and earlier.cookie.value != cookie.value:
            if (earlier.jar, earlier.port) != (entry.jar, entry.port):
                raise ValueError(
                    f"it holds two logins: {listed([what])} of {cookie.domain} differs between containers or ports.\n"
                    "Export only the one that you mean."
                )
            report.dropped.append((what, "a later one has the same name, domain and path"))
        kept[cookie.key] = entry
    return tuple(entry.cookie for entry in kept.values())


def _belongs(entry: Entry, sites: Sequence[Site]) -> bool:
    return any(
        reaches(entry.cookie, site) and (entry.port is None or site.overlaps(replace(site, port=entry.port)))
        for site in sites
    )


def _narrowed(cookie: Cookie) -> Cookie:
    """Restore what an exporter lost. Each change sends the cookie to fewer places, never to more."""
    name = cookie.name.lower()
    secure = cookie.secure or name.startswith(("__secure-", "__host-", "__http-"))
    # An IP address and a public suffix have no registrable domain, and no browser shares cookies below them.
    has_no_subdomains = name.startswith("__host-") or registrable_domain(cookie.domain) is None
    return replace(
        cookie,
        secure=secure,
        host_only=cookie.host_only or has_no_subdomains,
        same_site=None if cookie.same_site == "None" and not secure else cookie.same_site,
    )


def _why_unusable(cookie: Cookie, sites: Sequence[Site], now: float) -> str | None:
    if cookie.expired(now):
        return "it has expired"
    if any("\ud800" <= character <= "\udfff" for character in cookie.name + cookie.value + cookie.path):
        return "it is not valid Unicode"
    if cookie.partition:
        top = cookie.partition.partition("://")[2].strip("[]")
        if not any(domain_matches(site.host, top) or site.matches_host(top) for site in sites):
            return "it is partitioned under another site"
    return cookie.flaw()


def _origins(origins: Sequence[OriginStorage], login: Login, report: LoginReport) -> tuple[OriginStorage, ...]:
    kept: dict[Origin, OriginStorage] = {}
    for storage in origins:
        if not login.covers(storage.origin):
            report.other_sites.setdefault(storage.origin.site, []).append("its storage")
            continue
        if storage.origin in kept:
            report.dropped.append((f"storage of {storage.origin}", "a later entry has the same origin"))
        kept[storage.origin] = storage
    return tuple(kept.values())


def _wider_than_the_sites(login: Login) -> list[str]:
    names: dict[str, list[str]] = {}
    for cookie in login.cookies:
        is_of_a_parent = not any(site.host == cookie.domain or site.matches_host(cookie.domain) for site in login.sites)
        if is_of_a_parent:
            names.setdefault(cookie.domain, []).append(cookie.name)
    return [
        f"This login is wider than its sites: the parent domain {domain} shares {listed(each)} with all its "
        "subdomains. Runs send such cookies only to the named sites."
        for domain, each in names.items()
    ]


def _nothing_left(sites: Sequence[Site], report: LoginReport) -> str:
    lines = [f"there is no login for {listed(list(map(str, sites)))}.", *report.dropped_lines()]
    if report.other_sites:
        lines.append(f"The sites that it does hold: {listed(sorted(report.other_sites))}.")
    return "\n".join([*lines, "Check the site's name, and that you are signed in there."])
