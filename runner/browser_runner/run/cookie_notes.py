"""Why a run that has a login may still find itself signed out."""

import shlex
from collections.abc import Iterable

from browser_runner.run.report import Report
from browser_runner_proxy.secrets.injector import CredentialInjector


def note_cookies(report: Report, refused: Iterable[str], injector: CredentialInjector) -> None:
    for origin in sorted(map(str, injector.in_clear)):
        report.note(
            f"the login was not sent to {origin}, which is plain HTTP. To send it: --allow {shlex.quote(origin)}"
        )
    for name in refused:
        report.note(f"the browser refused the login's cookie {name[:100]}, so the run did not start with it")
    for name in sorted(injector.misused):
        report.note(
            f"a script sent cookie {name[:100]} in a header, where it stays a stand-in. "
            f"If the site needs that, and the job may see the value: --readable {shlex.quote(name[:100])}"
        )
