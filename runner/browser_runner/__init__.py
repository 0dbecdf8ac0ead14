"""Let an agent use your logged-in websites without handing over the login.

The names here are the Python API. Each is imported when it is first used, so that every command starts quickly.
"""

TYPE_CHECKING = False  # Importing `typing` for its own would take longer than all the rest.
if TYPE_CHECKING:
    from browser_runner.api.asking import Approver as Approver
    from browser_runner.api.blocking import open_run as open_run
    from browser_runner.api.blocking import run_job as run_job
    from browser_runner.api.calls import OpenRun as OpenRun
    from browser_runner.api.calls import open_run_async as open_run_async
    from browser_runner.api.calls import run_job_async as run_job_async
    from browser_runner.api.options import Options as Options
    from browser_runner.approvals.queue import Question as Question
    from browser_runner.approvals.queue import Reply as Reply
    from browser_runner.errors import InputError as InputError
    from browser_runner.errors import RunnerError as RunnerError
    from browser_runner.errors import SignInNeeded as SignInNeeded
    from browser_runner.run.result import Result as Result
    from browser_runner.run.result import RunFailed as RunFailed
    from browser_runner.sandbox.job import Job as Job

_NAMES = {
    "api.asking": ("Approver",),
    "approvals.queue": ("Question", "Reply"),
    "api.blocking": ("open_run", "run_job"),
    "api.calls": ("OpenRun", "open_run_async", "run_job_async"),
    "api.options": ("Options",),
    "run.result": ("Result", "RunFailed"),
    "errors": ("InputError", "RunnerError", "SignInNeeded"),
    "sandbox.job": ("Job",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}

if not TYPE_CHECKING:  # A type checker must still find a misspelt name.
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
