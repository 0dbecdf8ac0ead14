"""Failures that end a command with a plain message and a documented exit code."""


class RunnerError(Exception):
    """The runner or its engine failed. The message says where, what, and what to do, and holds no secret."""

    exit_code = 125


class InputError(RunnerError):
    """Bad usage, policy or input file. Nothing was started."""

    exit_code = 2


class SignInNeeded(RunnerError):
    """The session is missing, expired, revoked or signed out."""

    exit_code = 4
