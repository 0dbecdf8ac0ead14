"""Hooks on Playwright's browser contexts: the run's device for any job, and downloads and --trace for a script."""

import asyncio
import functools
import itertools
import json
import os
import shutil
import subprocess
import sys
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from playwright._impl._errors import Error
from playwright._impl.browser import Browser
from playwright._impl.client_instrumentation import ClientInstrumentation
from playwright._impl.download import Download

from browser_runner_guest.downloads import STALL_LIMIT, notify
from browser_runner_guest.protocol import layout
from browser_runner_guest.storage import session_storage_script

_downloads: dict[Any, list[asyncio.Task[None]]] = {}  # By context, while it is open.
_is_signed_in = ContextVar("_is_signed_in", default=False)  # Of the context that this task is making.


@functools.cache
def patch_for_any_job() -> None:
    _before(ClientInstrumentation, "run_before_create_browser_context", lambda _, options: _set_defaults(options))
    _before(Download, "cancel", _give_up)
    _before(Download, "delete", _give_up)


def follow_script(manager: Any) -> None:
    """`manager` is the class behind sync_playwright() or async_playwright(). `install` has Playwright call this."""
    patch_for_any_job()
    _hook_contexts()
    if hasattr(manager, "__aexit__"):
        _before(manager, "__aexit__", lambda self, *error: _leave(self._client and self._client._connection, *error))
        return
    leave = manager.__exit__

    def finish_and_leave(self: Any, *details: Any) -> None:
        if _downloads and not self._dispatcher_fiber.dead:
            self._playwright._sync(_leave(self._client._connection, *details))
        leave(self, *details)

    manager.__exit__ = finish_and_leave


@functools.cache
def _hook_contexts() -> None:
    _before(ClientInstrumentation, "run_after_create_browser_context", lambda _, context: _follow(context))
    _before(ClientInstrumentation, "run_before_close_browser_context", lambda _, context: _finish([context]))
    _before(Browser, "close", lambda self, *_: _finish([one for one in _downloads if one._browser is self]))


def _before(owner: type, name: str, hook: Any) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    async def hooked(*arguments: Any, **options: Any) -> Any:
        await hook(*arguments)
        return await method(*arguments, **options)

    setattr(owner, name, hooked)


async def _set_defaults(options: dict[str, Any]) -> None:
    """Make a new context like the signed-in one, where the job has not chosen otherwise."""
    if options.get("permissions") is None:
        options["permissions"] = layout.PERMISSIONS
    # pytest-playwright makes the contexts, so an unchanged suite has no place to pass the login.
    if "PYTEST_CURRENT_TEST" in os.environ and options.get("storage_state") is None:
        options["storage_state"] = layout.STATE
    _is_signed_in.set(str(options.get("storage_state")) == layout.STATE)
    if Path(layout.DEVICE).exists() and not (options.get("viewport") or options.get("no_viewport")):
        for name, value in json.loads(Path(layout.DEVICE).read_text(encoding="utf-8")).items():
            if name != "default_browser_type" and options.get(name) is None:
                options[name] = value


async def _give_up(download: Any) -> None:
    """A download that the job cancels or deletes is not lost."""
    notify(_guid(download), "unwanted")


def _guid(download: Any) -> str:
    """Chromium's id of the download, which is also the name of its file."""
    return Path(download._artifact._initializer["absolutePath"]).name


async def _follow(context: Any) -> None:
    pending = _downloads[context] = []

    def on_download(download: Any) -> None:
        notify(_guid(download), "begun", name=download.suggested_filename, url=download.url)
        pending.append(asyncio.create_task(_keep(download)))

    context.on("download", on_download)
    if _is_signed_in.get():
        Path(layout.LOGIN_COPIED).touch()
        # Playwright's storageState has no sessionStorage.
        for origin in json.loads(Path(layout.STATE).read_text(encoding="utf-8"))["origins"]:
            if script := session_storage_script(origin):
                await context.add_init_script(script=script, path=None)
    if os.environ[layout.SCRIPT_VARIABLE] == "trace":
        unset = dict.fromkeys(("name", "title", "aria_snapshots", "screen_snapshots", "live"))
        await context.tracing.start(snapshots=True, screenshots=True, sources=True, **unset)


async def _keep(download: Any) -> None:
    try:
        path = await download.path()
    except Error:
        notify(_guid(download), "failed")
    else:
        notify(_guid(download), "finished", path=str(path))


async def _wait_while_moving(downloads: list[asyncio.Task[None]]) -> None:
    """Playwright tells nothing of a download's progress, but the file systems do."""
    used, still = None, 0
    while downloads and (unfinished := (await asyncio.wait(downloads, timeout=1))[1]):
        before, used = used, [shutil.disk_usage(folder).used for folder in (layout.HOME, layout.JOB)]
        still = still + 1 if used == before else 0
        if still >= STALL_LIMIT:
            for download in unfinished:
                download.cancel()


async def _leave(connection: object, kind: object = None, error: object = None, trace: object = None) -> None:
    if _downloads and isinstance(error, Exception):  # The browsers that the script has launched are about to go.
        await asyncio.to_thread(subprocess.run, layout.EVIDENCE_COMMAND, capture_output=True, check=False)
    await _finish([context for context in _downloads if context._connection is connection])


async def _finish(contexts: list[Any]) -> None:
    for context in contexts:
        if (pending := _downloads.pop(context, None)) is None:
            continue
        await _wait_while_moving(pending)
        if os.environ[layout.SCRIPT_VARIABLE] == "trace":
            paths = (Path(layout.TRACE).with_stem(f"trace-{n}" if n > 1 else "trace") for n in itertools.count(1))
            try:
                await context.tracing.stop(path=next(path for path in paths if not path.exists()))
            except Error as error:
                print(f"The trace could not be saved: {error}", file=sys.stderr)
