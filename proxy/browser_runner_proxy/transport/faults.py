"""Reports an unexpected exception by its type and place. Its text could quote traffic, and so is never used."""

import logging
import traceback
from pathlib import PurePath

from browser_runner_proxy.interfaces import Problem, ReportProblem

_log = logging.getLogger(__name__)


def report_fault(report: ReportProblem, error: BaseException) -> None:
    _log.debug("internal error: %s, raised through %s", type(error).__name__, " > ".join(_places(error)))
    message = f"the gate broke off a request or a connection after {describe_fault(error)}"
    report(Problem("internal_error", message, "Run again with RUNNER_LOG=debug, and report this as a bug."))


def describe_fault(error: BaseException) -> str:
    return f"an internal error ({type(error).__name__} at {_places(error)[-1]})"


def _places(error: BaseException) -> list[str]:
    frames = traceback.walk_tb(error.__traceback__)
    places = [f"{'/'.join(PurePath(frame.f_code.co_filename).parts[-2:])}:{line}" for frame, line in frames]
    return places or ["an unknown place"]
