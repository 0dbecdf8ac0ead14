"""examples/ci. The commands are taken from the two CI files and run here; the CI services themselves are not run."""

import base64
import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest
import yaml
from docker.errors import NotFound

import browser_runner_guest
from browser_runner.sandbox.recipe import image_name
from tests.support.apps.base import CACHE
from tests.support.cli import RUNNER, Runner
from tests.support.containers import assert_no_container, containers_of, engine
from tests.support.site import Response
from tests.support.state import storage_state

pytestmark = pytest.mark.docker

RECIPE = Path(__file__).parents[2] / "examples/ci"
GITHUB = yaml.safe_load((RECIPE / "github-actions.yml").read_text())["jobs"]["browse"]["steps"]
GITLAB = yaml.safe_load((RECIPE / "gitlab-ci.yml").read_text())["browse"]
GITHUB_COMMANDS = {step.get("id"): step["run"] for step in GITHUB if "run" in step}
RUN_STEP = GITHUB_COMMANDS["job"]

NOSY_JOB = """
import json, pathlib, sys

def run(page):
    page.goto(sys.argv[1])
    found = [page.context.storage_state(), page.goto(sys.argv[1] + "/echo").text()]
    pathlib.Path("out/found.json").write_text(json.dumps(found))
    print(found, file=sys.stderr)
    page.goto(sys.argv[1] + "/pause")
    page.evaluate("fetch('/orders', {method: 'DELETE'})")
    return found
"""


class Machine:
    """A CI machine: a workspace, a home and a temporary folder on disk, a tmpfs, and a login that is only in memory."""

    def __init__(self, folder, memory, app):
        self.disk, self.memory, self.app = folder, memory, app
        self.workspace = folder / "workspace"
        self.artifacts = self.workspace / "runner-artifacts"
        shutil.copytree(RECIPE, self.workspace / "ci")
        (folder / "tmp").mkdir()
        self.cookie, self.token = secrets.token_hex(20), secrets.token_urlsafe(32)
        state = storage_state(app, cookies={"sid": self.cookie}, local_storage={"access_token": self.token})
        self.env = {
            "PATH": f"{RUNNER.parent}:{os.environ['PATH']}",
            "DOCKER_CONFIG": os.environ.get("DOCKER_CONFIG", Path.home() / ".docker"),
            "HOME": folder / "home",
            "TMPDIR": folder / "tmp",
            "CI_TMPFS": memory,
            "LOGIN": json.dumps(state),
            "SITE": app.origin,
            **dict.fromkeys(["RUNNER_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"]),
        }
        self._shell = Runner(self.workspace, command="bash")
        app.route("/", self._front_page)

    def _front_page(self, request):
        return "<title>Orders</title>" if request.cookies.get("sid") == self.cookie else Response("Sign in", 401)

    def start(self, command, **env):
        return self._shell.start("-ec", command, env=self.env | env)

    def step(self, command, **env):
        return self._shell("-ec", command, env=self.env | env, timeout=170)

    def holds_login(self, data):
        return any(form in data for value in (self.cookie, self.token) for form in forms_of(value))

    def files_with_login(self, *folders):
        files = [path for folder in (self.disk, self.memory, *folders) for path in folder.rglob("*") if path.is_file()]
        return [path for path in files if self.holds_login(path.read_bytes())]

    def events(self):
        return [json.loads(line) for line in (self.artifacts / "audit.jsonl").read_text().splitlines()]

    def close(self):
        self._shell.close()


def forms_of(value):
    raw = value.encode()
    encoders = (base64.b64encode, base64.urlsafe_b64encode)
    in_base64 = [encode(raw[shift:])[:-4] for shift in range(3) for encode in encoders]
    return [raw, raw.hex().encode(), value.encode("utf-16-le"), *in_base64]


@pytest.fixture
def machine(tmp_path, site):
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as memory,
        closing(Machine(tmp_path, Path(memory), site())) as machine,
    ):
        yield machine


@pytest.fixture
def pause(machine):
    """The job's request for /pause sets `reached`, and is answered after `over` is set."""
    reached, over = threading.Event(), threading.Event()
    machine.app.route("/pause", lambda request: reached.set() or (over.wait(150) and "Go on"))
    (machine.workspace / "ci/job.py").write_text(NOSY_JOB)
    yield reached, over
    over.set()


@pytest.fixture
def own_image(machine, tmp_path_factory):
    """A runner whose image has a name of its own. A tiny image takes that name: the real one is slow to save."""
    folder = tmp_path_factory.mktemp("guest")
    guest = shutil.copytree(Path(browser_runner_guest.__file__).parent, folder / "browser_runner_guest")
    (guest / "mark.py").write_text(f"# {secrets.token_hex()}\n")
    machine.env["PYTHONPATH"] = folder
    name = machine.step("runner image name", DOCKER_HOST=f"unix://{folder}/none").check().stdout.strip()
    assert name != image_name()
    layer = shutil.make_archive(folder / "layer", "tar", guest)
    engine().api.import_image_from_file(layer, *name.split(":"))
    yield name
    with suppress(NotFound):
        engine().api.remove_image(name)


def test_actionlint_accepts_the_workflow():
    program = shutil.which("actionlint", path=f"{CACHE / 'bin'}:{os.environ['PATH']}")
    assert program, "actionlint is missing: run `make test-setup`"
    done = subprocess.run([program, RECIPE / "github-actions.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_both_files_keep_the_scripts_folders_and_put_no_secret_in_a_command():
    kept = {step["with"]["path"] for step in GITHUB if "path" in step.get("with", {})}
    assert kept == {*GITLAB["cache"]["paths"], *GITLAB["artifacts"]["paths"]} == {".runner-image", "runner-artifacts"}
    assert not any("${{" in step.get("run", "") for step in GITHUB)


def test_a_second_pipeline_loads_the_image_and_builds_nothing(machine, own_image):
    output, cache = machine.disk / "github-output", machine.workspace / ".runner-image"
    machine.step(GITHUB_COMMANDS["key"], GITHUB_OUTPUT=output).check()
    key = output.read_text().strip().removeprefix("key=")
    assert own_image.replace(":", "-") in key
    cache.mkdir()
    (cache / "of-an-older-runner.tar").touch()
    machine.step(GITHUB_COMMANDS["image"]).check()
    [saved] = cache.iterdir()
    assert saved.name == f"{key}.tar"

    image_id, saved_at = engine().api.inspect_image(own_image)["Id"], saved.stat().st_mtime_ns
    engine().api.remove_image(own_image)
    assert engine().api.images(own_image) == []
    load, build = machine.step(GITLAB["script"][0]).check(), machine.step("runner image build").check()

    assert f"Loaded image: {own_image}" in load.stdout
    assert "Building" not in load.stderr + build.stderr
    assert (engine().api.inspect_image(own_image)["Id"], saved.stat().st_mtime_ns) == (image_id, saved_at)


def test_the_example_job_is_signed_in(machine):
    assert machine.step(GITLAB["script"][1]).check().value == "Orders"
    assert json.loads((machine.artifacts / "result.json").read_text())["outcome"] == "ok"
    assert (machine.artifacts / "out/page.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.threat("ci-login", "ci-command")
def test_no_login_value_reaches_the_disk_and_the_log_verifies_elsewhere(machine, pause, runner, tmp_path_factory):
    reached, over = pause
    step = machine.start(RUN_STEP, GITHUB_ACTIONS="true", RUNNER_NAME="hosted", RUNNER_TEMP="/none", RUNNER_OS="Linux")
    step.wait_for(reached.is_set, timeout=120)

    assert list(machine.memory.glob("*/state/state.db"))
    [container] = containers_of(machine.events()[0]["run_id"])
    config = engine().api.inspect_container(container["Id"])
    assert (config["HostConfig"]["LogConfig"]["Type"], config["LogPath"], config["Mounts"]) == ("none", "", [])
    assert not machine.holds_login(json.dumps(config).encode())
    # Only root can read the engine's folder of the container. For others, it adds no files.
    assert machine.files_with_login(Path(engine().info()["DockerRootDir"], "containers", container["Id"])) == []

    over.set()
    result = step.wait().check(3)
    assert machine.app.seen("/echo")[0].cookies["sid"] == machine.cookie
    assert machine.app.seen(method="DELETE") == []
    assert "sid" in (machine.artifacts / "out/found.json").read_text()
    assert machine.files_with_login() == []
    assert not machine.holds_login(str(result).encode())
    assert list(machine.memory.iterdir()) == []
    assert list(machine.disk.rglob("state.db")) == []

    planted = machine.disk / "tmp/planted"
    planted.write_bytes(base64.b64encode(machine.env["LOGIN"].encode()))
    assert machine.files_with_login() == [planted]

    first, *_, last = result.stdout.splitlines()
    assert last == f"::{first.removeprefix('::stop-commands::')}::"

    def verify(text, **env):
        elsewhere = {"RUNNER_HOME": tmp_path_factory.mktemp("elsewhere"), **env}
        return runner("audit", "verify", "-", stdin=text, env=elsewhere).stdout.partition(":")[0]

    log = (machine.artifacts / "audit.jsonl").read_text()
    assert verify(log) == "intact"
    assert verify(log.replace('"denied"', '"allowed"')) == "altered"
    assert verify(log, RUNNER_KEY=secrets.token_hex(32)) == "altered"


@pytest.mark.threat("ci-login")
def test_a_cancelled_job_closes_its_log_and_removes_its_state(machine, pause):
    step = machine.start(RUN_STEP)
    step.wait_for(pause[0].is_set, timeout=120)
    step.signal(signal.SIGTERM)

    result = step.wait()
    assert result.exit_code == machine.events()[-1]["exit_code"] != 0
    assert "intact" in result.stderr
    assert list(machine.memory.iterdir()) == []
    assert_no_container(machine.events()[0]["run_id"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"RUNNER_KEY": ""}, "RUNNER_KEY is empty"),
        ({"CI_TMPFS": "/proc"}, "/proc is not a tmpfs"),
        ({"LOGIN": ""}, "empty"),
    ],
)
def test_a_missing_secret_or_tmpfs_is_refused(machine, change, message):
    assert message in machine.step(RUN_STEP, **change).check(2).stderr
    assert machine.app.connections == 0
    assert list(machine.memory.iterdir()) == []
