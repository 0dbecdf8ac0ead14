"""Why a run that has a login may still find itself signed out."""

import shlex
from collections.abc import Iterable

from browser_runner.runs.report import Report


def note_cookies(report: Report, refused: Iterable[str], misused: Iterable[str]) -> None:
    for name in refused:
        report.note(f"the browser refused the login's cookie {name[:100]}, so the run did not start with it")
    for name in sorted(misused):
        report.note(
            f"a script sent cookie {name[:100]} in a header, where it stays a stand-in. "
            f"If the site needs that, and the job may see the value: --readable {shlex.quote(name[:100])}"
        )
