"""The runner trusts nothing that comes up the pipe, even from the guest itself."""

import io
import tarfile
from pathlib import Path

import pytest

from browser_runner.sandbox.engine import open_engine
from browser_runner.settings import Settings
from tests.support.containers import assert_no_container, engine

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    dockerfile = tmp_path_factory.mktemp("image") / "Dockerfile"
    ours = open_engine(Settings()).build_image()
    dockerfile.write_text(f"FROM {ours}\nCOPY guest.py /opt/guest/browser_runner_guest/__main__.py\n")
    with tarfile.open(fileobj=(context := io.BytesIO()), mode="w") as tar:
        tar.add(dockerfile, "Dockerfile")
        tar.add(Path(__file__).with_name("stand_in_guest.py"), "guest.py", filter=lambda file: file.replace(mode=0o644))
    context.seek(0)
    built, _ = engine().images.build(fileobj=context, custom_context=True, network_mode="none", rm=True, nocache=True)
    yield built.id
    built.remove(force=True)


def test_a_well_formed_reply_is_taken_but_not_obeyed(runner, image, tmp_path):
    result = runner("run", "--image", image, "--out", "deep/out", "--", "honest").check(5)
    assert result.stdout == '"\\u001b[2J"\n'
    assert [path.relative_to(tmp_path) for path in tmp_path.rglob("*.txt")] == [Path("deep/out/fine.txt")]


@pytest.mark.threat("hostile-guest")
def test_a_broken_frame_or_reply_ends_the_run(runner, image):
    causes = {
        "garbage": "a frame of an unknown kind",
        "oversized": "an oversized frame",
        "bomb": "more than 1,000,000 values",
        "endless": "a message of more than",
        "exit code": "an impossible exit code",
        "error": r"The sandbox failed: \x1b[2J\nApprove?",
    }
    for what, running in [(what, runner.start("run", "--image", image, "--", what)) for what in causes]:
        result = running.wait().check(125)
        assert causes[what] in result.stderr
        assert_no_container(result.run_id)


@pytest.mark.threat("hostile-guest")
def test_a_flood_of_tiny_frames_ends_at_the_time_limit(runner, image):
    assert_no_container(runner("run", "--image", image, "--timeout", "1", "--", "flood").check(124).run_id)
