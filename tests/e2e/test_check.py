"""`runner check` and `runner status`, on the real engine."""

import pytest

from tests.support.containers import assert_no_container

WALLS = ["engine", "network", "files", "privileges", "chromium", "stand-ins", "audit"]


@pytest.mark.docker
def test_a_sound_set_up_passes_and_none_of_its_sites_is_dialled(runner, site, state_file):
    app = site()
    state = state_file(app, cookies={"sid": "real-login-0123456789abcdef"})
    runner("session", "import", "app", state, "--site", app).check()

    result = runner("check", "--session", "app", "--json").check()

    statuses = {item["id"]: item["status"] for item in result.json["items"]}
    assert {name: status for name, status in statuses.items() if status != "pass"} == {
        "setup": "confirm",
        "account": "confirm",
    }
    assert list(statuses)[-len(WALLS) :] == WALLS
    assert (result.json["ok"], app.connections, "real-login" in str(result)) == (True, 0, False)
    assert_no_container(runner("ps", "--all", "--json").json[0]["run_id"])

    status = runner("status", "--json").check().json
    assert (status["runs"], status["questions"], status["problems"]) == ([], 0, [])
    assert [session["name"] for session in status["sessions"]] == ["app"]
    assert status["engine"].startswith("Docker ")
    assert status["image"].startswith("browser-runner:")
    assert "wrong one" in runner("status", env={"RUNNER_KEY": "ab" * 32}).check(125).stdout


@pytest.mark.threat("isolation-off")
def test_a_wall_that_is_really_off_fails(runner):
    lines = runner("check", env={"RUNNER_CHROMIUM_SANDBOX": "false"}).check(1).stdout.splitlines()
    assert [line for line in lines if line.startswith("FAIL")] == ["FAIL     Chromium's own sandbox is on"]
    assert any("unset RUNNER_CHROMIUM_SANDBOX" in line for line in lines)


@pytest.mark.docker
def test_without_an_engine_the_rest_is_still_told(runner, tmp_path):
    env = {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    items = runner("check", "--json", env=env).check(1).json["items"]
    assert [item["id"] for item in items if item["status"] == "fail"] == ["engine"]
    assert len(items) > 10

    status = runner("status", env=env).check(125).stdout
    assert "Docker is not running" in status
    assert "none live" in status
