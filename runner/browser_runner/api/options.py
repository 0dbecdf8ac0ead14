"""The keyword arguments of the Python API, and the RunSpec that they make."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypedDict

from pydantic import TypeAdapter, ValidationError

from browser_runner.errors import InputError
from browser_runner.run.spec import Approvals, RunSpec, respell_flags
from browser_runner.sandbox.job import Job

type StrPath = str | os.PathLike[str]

_LISTS = {field.name for field in fields(RunSpec) if field.default == ()}
_CHECKED = TypeAdapter(RunSpec)


class Options(TypedDict, total=False):
    """The options of `runner run`. Where a list is taken, so is a single item."""

    policy: StrPath | None
    allow: Sequence[str]
    assets: Sequence[str]
    private: Sequence[str]
    read: Sequence[str]
    write: Sequence[str]

    session: str | Sequence[str] | None
    state: StrPath | bytes | Mapping[str, Any] | None
    grant: Sequence[str]
    secret: Sequence[str]
    readable: Sequence[str]
    shield: Sequence[str]
    save_storage: bool

    timezone: str | None
    locale: str | None
    device: str | None

    inputs: StrPath | Sequence[StrPath]
    out: StrPath | None
    env: Mapping[str, str]
    audit: StrPath | None
    result: StrPath | None
    record: bool

    timeout: float | None
    approval_timeout: float | None
    approvals: Approvals | None
    actor: str | None
    task: str | None

    image: str | None
    ca_file: StrPath | None
    client_cert: Sequence[str]
    no_cache: bool
    resolve: Sequence[str]


def make_spec(options: Options, job: Job | None) -> RunSpec:
    """Raises InputError. No message quotes a value, which could be a login."""
    values = {name: _as_field(name, value) for name, value in options.items()}
    try:
        return replace(_CHECKED.validate_python(values), job=job)
    except ValidationError as error:
        problem = error.errors()[-1]
        raise InputError(f"{problem['loc'][0]}: {problem['msg']}.") from None
    except InputError as error:
        raise InputError(in_python_terms(str(error))) from None


def in_python_terms(message: str) -> str:
    """Name each option by its keyword, where the message has its flag."""
    return respell_flags(message, lambda name: name)


def read_job(job: StrPath | Job, args: Sequence[str], trace: bool) -> Job:
    if isinstance(args, str) or not all(isinstance(argument, str) for argument in args):
        raise InputError('args: give a list of strings, such as args=["7"].')
    if isinstance(job, Job):
        return replace(job, args=(*job.args, *args), trace=job.trace or trace)
    if not isinstance(job, str | os.PathLike) or "\n" in os.fspath(job):
        raise InputError("job: give a file's path, Job.from_source(text) or Job.from_command(argv).")
    return Job.from_file(Path(job), args, trace)


def _as_field(name: str, value: Any) -> Any:
    if name not in Options.__annotations__:
        near = "".join(f" Did you mean {match}?" for match in get_close_matches(name, Options.__annotations__, 1))
        raise InputError(f"There is no option {name}.{near}")
    if name == "session" and value is None:
        return ()
    if name in _LISTS and isinstance(value, str | os.PathLike):
        return (value,)
    if name == "state" and isinstance(value, str) and value.lstrip().startswith(("{", "[", "#")):
        # As a path, the login would be quoted in the message that no such file exists.
        return value.encode()
    if name == "state" and isinstance(value, str):
        return Path(value)
    if name == "state" and isinstance(value, Mapping):
        try:
            return json.dumps(dict(value)).encode()
        except (TypeError, ValueError):
            raise InputError("state: a mapping must be a storageState, of plain JSON values.") from None
    return value
