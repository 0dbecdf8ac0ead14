"""The plugin as a user's project meets it: through its entry point, in a pytest of its own."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.container

CONFTEST = """
import pytest

@pytest.fixture
def sandbox_options():
    return {{"allow": {site!r}, "state": {state!r}}}
"""

TESTS = """
import asyncio, sys, pytest

def test_others_import_none_of_it():
    assert [name for name in sys.modules if name.startswith(("browser_runner", "playwright", "mitmproxy"))] == [
        "browser_runner", "browser_runner.pytest_plugin"
    ]

@pytest.mark.sandbox(write="POST {site}/note")
def test_signed_in(sandboxed_page, sandboxed_run):
    sandboxed_page.goto("http://{site}/")
    post = "path => fetch(path, {{method: 'POST'}}).then(reply => reply.status)"
    assert [sandboxed_page.evaluate(post, path) for path in ("/note", "/delete")] == [200, 403]
    assert [event["resource"] for event in sandboxed_run.denied] == ["/delete"]
    pytest.fail("to see the report")

def test_no_event_loop_is_left_running():
    asyncio.run(asyncio.sleep(0))
"""


def test_a_page_is_signed_in_and_sandboxed_and_other_tests_pay_nothing(site, state_file, tmp_path):
    app = site()
    state = state_file(app, cookies={"sid": "real-login-0123456789abcdef"})
    (tmp_path / "conftest.py").write_text(CONFTEST.format(site=app.name, state=str(state)))
    (tmp_path / "test_app.py").write_text(TESTS.format(site=app.name))

    command = [sys.executable, "-m", "pytest", "--strict-markers", "-q"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert "1 failed, 2 passed in" in output, output
    assert "Failed: to see the report" in output, output
    assert f"refused POST {app.name}/delete" in output
    assert [(each.path, each.cookies["sid"]) for each in app.seen(method="POST")] == [
        ("/note", "real-login-0123456789abcdef")
    ]
