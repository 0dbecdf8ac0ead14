"""Gives `run(page)` its page. This is the job's own process, and is trusted no more than the job.

It is forked before there is a job, connects to the browser, and then takes the guest's requests.
"""

import asyncio
import gc
import inspect
import json
import os
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from browser_runner_guest.boot import InHarness
from browser_runner_guest.playwright_patches.early_driver import adopt_driver
from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import Message, encode, encode_text
from browser_runner_guest.results import NotJson, print_traceback, to_json


class PlaywrightClient:
    """Playwright in its sync or its async form. `wait` hides the difference."""

    def __init__(self, form: str) -> None:
        self.form = form
        self.playwright: Any
        if form == "async":
            from playwright.async_api import async_playwright

            self._runner = asyncio.Runner()
            self.playwright = self.wait(async_playwright().start())
        else:
            from playwright.sync_api import sync_playwright

            self.playwright = sync_playwright().start()

    def connect(self) -> None:
        connecting = self.playwright.chromium.connect_over_cdp(
            layout.CDP_URL, artifacts_dir=layout.DOWNLOADS, is_local=True
        )
        self.context = self.wait(connecting).contexts[0]
        self.page = self.context.pages[0] if self.context.pages else self.wait(self.context.new_page())
        # With no listener, Playwright dismisses each dialog, also those of a script or a client that has the browser.
        self.context.on("dialog", _leave_open)

    def take_over(self) -> None:
        """From here on, dialogs are the job's."""
        self.wait(self.context.cookies("http://rehearsal.invalid/"))  # Earlier events arrive before this answer.
        self.context.remove_listener("dialog", _leave_open)

    def rehearse(self) -> None:
        """Load a page that is answered here, so that the job's first one finds all the code paged in and compiled."""
        page = self.wait(self.context.new_page())
        self.wait(page.route("**", lambda route: route.fulfill(content_type="text/html", body="<h1>Ready</h1><input>")))
        self.wait(page.goto("http://rehearsal.invalid/"))
        self.wait(page.inner_text("h1"))
        self.wait(page.close())
        # The job's page keeps its renderer, and so Playwright's compiled script, unless a site asks for isolation.
        self.wait(self.page.inner_text("body"))

    def wait(self, result: Any) -> Any:
        return self._runner.run(result) if self.form == "async" and inspect.iscoroutine(result) else result


def _leave_open(dialog: object) -> None:
    pass


def serve(form: str, fds: InHarness) -> int:
    gc.disable()  # All that start-up makes is kept.
    adopt_driver(fds.driver_in, fds.driver_out)
    client = PlaywrightClient(form)
    from browser_runner_guest.playwright_patches.contexts import patch_for_any_job

    patch_for_any_job()
    with os.fdopen(fds.control, "r+b", buffering=0) as control:
        while True:
            request = _receive(control)
            if request["op"] == "connect":
                client.connect()
            elif request["op"] == "rehearse":
                client.rehearse()
            else:
                break
            _reply(control, encode({}))
        # Playwright learns of a device only as it connects.
        if request["form"] != form or Path(layout.DEVICE).exists():
            client.wait(client.playwright.stop())
            client = PlaywrightClient(request["form"])
            client.connect()
        client.take_over()
        gc.freeze()
        gc.enable()
        return _run_job(client, request, control)


def _run_job(client: PlaywrightClient, job: Message, control: BinaryIO) -> int:
    os.environ.update(job["env"])
    time.tzset()
    sys.argv = [job["path"], *job["args"]]
    sys.path[:0] = [layout.JOB, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    for output in (sys.stdout, sys.stderr):
        output.reconfigure(write_through=True, line_buffering=True)  # type: ignore[union-attr]
    if job["trace"]:
        client.wait(client.context.tracing.start(screenshots=True, snapshots=True, sources=True))
    try:
        if job["each"]:
            return _run_each(client, job["path"], **job["each"])
        value = client.wait(_load(job["path"])(client.page))
    except Exception as error:
        print_traceback(error)
        return 1
    finally:
        if job["trace"]:
            _save_trace(client)
    try:
        _reply(control, encode_text(to_json(value)))
    except NotJson as error:
        print(f"{job['path']}: {error}", file=sys.stderr)
        return 1
    return 0


def _run_each(client: PlaywrightClient, path: str, items: list[str], parallel: int) -> int:
    from browser_runner_guest.each import ItemRunner

    batch = ItemRunner(client.context, items)
    client.wait((batch.run_async if client.form == "async" else batch.run_sync)(_load(path), parallel))
    if batch.failures:
        print(f"{batch.failures} of {len(items)} items failed.", file=sys.stderr)
    return 1 if batch.failures else 0


def _load(path: str) -> Callable[..., Any]:
    """The module is not `__main__`, so a block that runs the job outside the sandbox stays idle."""
    module = sys.modules["__job__"] = types.ModuleType("__job__")
    module.__file__ = path
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    return module.run  # type: ignore[no-any-return]


def _save_trace(client: PlaywrightClient) -> None:
    try:
        client.wait(client.context.tracing.stop(path=layout.TRACE))
    except Exception as error:
        print(f"The trace could not be saved: {error}", file=sys.stderr)


def _receive(control: BinaryIO) -> Message:
    def read(size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            data += control.read(size - len(data)) or sys.exit(1)
        return bytes(data)

    return dict(json.loads(read(int.from_bytes(read(4)))))


def _reply(control: BinaryIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:  # A signal, such as a child's end, cuts a write short.
        rest = rest[control.write(rest) :]
