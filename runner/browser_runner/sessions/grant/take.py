"""A grant, step by step: find the profile, copy the sites' rows, have the browser decrypt them, remove the copy."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from browser_runner.errors import InputError
from browser_runner.sessions.grant.cookie_copy import CookieRow, copy_cookies
from browser_runner.sessions.grant.decrypt import decrypt
from browser_runner.sessions.grant.profile import Profile, find_profile
from browser_runner.sessions.grant.scratch import scratch_folder
from browser_runner.sessions.importers.fields import host_and_port
from browser_runner.sessions.importers.json_files import parse_document
from browser_runner.sessions.importers.select import check_sites, select
from browser_runner.sessions.report import LoginReport, listed
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import Login, reaches


async def grant_login(
    sites: Sequence[Site], browser: str | None = None, profile: str | Path | None = None
) -> tuple[Login, LoginReport]:
    """The sites' cookies from the person's own browser: by default the system's, and its profile last used."""
    check_sites(sites)
    source = find_profile(browser, profile)
    program = source.browser.installed_program()
    with scratch_folder() as folder:
        (folder / "Default").mkdir()
        rows = copy_cookies(source.cookie_file, folder / "Default" / "Cookies", lambda domain: _wanted(domain, sites))
        if not rows:
            raise InputError(
                f"{source} has no cookie for {listed(list(map(str, sites)))}.\n"
                "Sign in there first. A browser takes up to 30 s to save a new cookie. "
                "For another browser or profile, use --browser or --profile."
            )
        cookies, user_agent = await decrypt(program, source, folder)

    if not cookies:
        raise InputError(f"None of the {len(rows)} cookies in {source} could be decrypted.\n{_keyring_hint(source)}")
    opened = [CookieRow(cookie["domain"], cookie["name"], cookie["path"]) for cookie in cookies]
    cookies = [cookie | {"session": rows.get(row)} for row, cookie in zip(opened, cookies, strict=True)]
    try:
        login, report = select(parse_document(cookies), sites)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    if sealed := sorted(row.name for row in rows.keys() - opened):
        report.warnings.append(f"These cookies could not be decrypted: {listed(sealed)}. {_keyring_hint(source)}")
    return replace(login, user_agent=user_agent), replace(report, source=str(source))


def _wanted(domain: str, sites: Sequence[Site]) -> bool:
    host, _ = host_and_port(domain)
    cookie = Cookie("", "", host or "", host_only=not domain.startswith("."))
    return host is not None and any(reaches(cookie, site) for site in sites)


def _keyring_hint(source: Profile) -> str:
    return (
        f"Only the browser that wrote them gets the key, from an unlocked keyring: check that this is "
        f"{source.browser.name}, and run the command in your desktop session. Or use `runner session login`."
    )
