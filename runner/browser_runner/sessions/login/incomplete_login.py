"""Signs that a sign-in was not finished. None is proof, so the person has the last word."""

from browser_runner.sessions.report import LoginReport, listed
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.values.classify import values_of


def why_incomplete(login: Login, report: LoginReport, stored: Login | None) -> str | None:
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
    had = {value.leaf.item for value in values_of(stored.for_sites(login.sites)) if value.scrubbed}
    if missing := sorted(had - {value.leaf.item for value in values_of(login)}):
        return f"The stored login has {listed(missing)}, and this one has not."
    return None
