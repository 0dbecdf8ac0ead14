"""Failures that end a command with a plain message and a documented exit code."""

from collections.abc import Iterator
from contextlib import contextmanager


class RunnerError(Exception):
    """The runner or its engine failed. The message says where, what, and what to do, and holds no secret."""

    exit_code = 125
    outcome = "error"


class InputError(RunnerError):
    """Bad usage, policy or input file. Nothing was started."""

    exit_code = 2


class SignInNeeded(RunnerError):
    """The session is missing, expired, revoked or signed out."""

    exit_code = 4
    outcome = "signed_out"


class TimedOut(RunnerError):
    exit_code = 124
    outcome = "timeout"


class Stopped(RunnerError):
    exit_code = 130
    outcome = "stopped"


def internal_error(error: BaseException) -> RunnerError:
    """Names an unforeseen error by its type and place. Its own text is left out, since it could hold a secret."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" at {trace.tb_frame.f_globals.get('__name__')}:{trace.tb_lineno}" if trace else ""
    cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    return RunnerError(f"internal error: {type(error).__name__}{cause}{place}. Please report it.")


def as_runner_error(error: BaseException) -> RunnerError:
    return error if isinstance(error, RunnerError) else internal_error(error)


@contextmanager
def reading(place: str) -> Iterator[None]:
    """A parser's ValueError becomes an InputError that names the option or the field."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None
