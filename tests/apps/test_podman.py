"""Rootless Podman as the engine. Loading the image into it takes too long for `make test`."""

import pytest

from tests.support.podman import rootless_podman

JOB = """
import sys
def run(page):
    page.goto(sys.argv[1])
    page.screenshot(path="out/page.png")
    return [page.evaluate("navigator.onLine"), page.context.cookies()[0]["value"]]
"""


@pytest.mark.timeout(900)
@pytest.mark.threat("isolation-off")
def test_a_signed_in_job_and_the_check(runner, site, state_file, tmp_path):
    app = site()
    options = ["--allow", app, "--state", state_file(app, cookies={"sid": "a-real-session-value"}), "--out", "out"]
    with rootless_podman() as host:
        env = {"DOCKER_HOST": host}
        result = runner.run_job(JOB, *options, args=[app.url("/")], env=env)
        if "cannot limit" in result.stderr:  # As on any machine with cgroup v1.
            assert (result.exit_code, app.connections) == (125, 0)
            env["RUNNER_REQUIRE_LIMITS"] = "off"
            result = runner.run_job(JOB, *options, args=[app.url("/")], env=env)
        check = runner("check", env=env).check().stdout
    is_online, cookie = result.check().value
    assert is_online
    assert app.seen("/")[0].cookies["sid"] == "a-real-session-value" != cookie
    assert (tmp_path / "out/page.png").is_file()
    assert "Podman" in check
