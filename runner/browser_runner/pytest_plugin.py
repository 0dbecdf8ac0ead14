"""pytest fixtures for a sandboxed, signed-in page. Nothing but pytest is imported until a test asks for one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from playwright.sync_api import Page

    from browser_runner import OpenRun


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "sandbox(**options): options of browser_runner.open_run for this test's sandbox")


@pytest.fixture
def sandbox_options() -> dict[str, Any]:
    """The options of `browser_runner.open_run` for each sandbox. Override it in conftest.py."""
    return {}


@pytest.fixture
def sandboxed_run(request: pytest.FixtureRequest, sandbox_options: dict[str, Any]) -> Iterator[OpenRun]:
    """A new sandbox for this test, with its `cdp_url`, `events` and `denied`."""
    from browser_runner import open_run

    options = {"task": request.node.nodeid, "check": False, **sandbox_options}
    for marker in reversed(list(request.node.iter_markers("sandbox"))):
        if marker.args:
            raise pytest.UsageError('The sandbox marker takes keywords: @pytest.mark.sandbox(allow="example.com")')
        options |= marker.kwargs
    with open_run(**options) as run:
        yield run
    # pytest shows this only for a test that failed.
    print(run.result.report)


@pytest.fixture
def sandboxed_page(request: pytest.FixtureRequest, sandboxed_run: OpenRun) -> Iterator[Page]:
    """A Playwright page (sync API) in this test's sandbox."""
    from playwright.sync_api import sync_playwright

    with ExitStack() as stack:
        # A thread has room for one Playwright. Ours lasts for one test, since its event loop would break async tests.
        has_theirs = request.config.pluginmanager.has_plugin("playwright")
        playwright = request.getfixturevalue("playwright") if has_theirs else stack.enter_context(sync_playwright())
        browser = playwright.chromium.connect_over_cdp(sandboxed_run.cdp_url, no_defaults=True)
        stack.callback(browser.close)
        yield browser.contexts[0].pages[0]
