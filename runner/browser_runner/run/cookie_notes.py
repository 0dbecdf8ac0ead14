"""Report the login's cookies that the browser refused."""

from collections.abc import Iterable

from browser_runner.run.report import Report
from browser_runner_proxy.secrets.injector import CredentialInjector


def note_cookies(report: Report, refused: Iterable[str], injector: CredentialInjector) -> None:
    injector.note_refused_cookies(refused)
