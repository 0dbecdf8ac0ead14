"""Signs that a sign-in was not finished. None is proof, so the person has the last word."""

from contextlib import suppress
from dataclasses import replace

from browser_runner.errors import RunnerError
from browser_runner.sessions.report import Report, listed
from browser_runner.sessions.vault import Vault
from browser_runner.store.database import Store
from browser_runner_proxy.secrets.cookies.shielding import is_scrubbed
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.login import Login


def stored_login(store: Store, name: str) -> Login | None:
    with suppress(RunnerError):
        return Vault(store).export(name)
    return None


def find_doubt(login: Login, report: Report, stored: Login | None) -> str | None:
    """`stored` is the login that this one would replace."""
    if report.ended_at_form == "yes":
        return "The window was closed at the sign-in form."
    if report.is_as_it_began:
        return "The browser holds nothing that it did not have on the first page."
    if stored is None:
        return None
    if report.ended_at_form == "maybe":
        return "The last page went too soon to see whether it still asked for a password."
    # A jar gathers cookies that are no secrets, such as the page to go back to after signing in.
    stored = stored.for_sites(login.sites)
    had = describe(replace(stored, cookies=tuple(filter(is_scrubbed, stored.cookies)))).shielded
    if missing := sorted(set(had) - set(describe(login).shielded)):
        return f"The stored login has {listed(missing)}, and this one has not."
    return None
