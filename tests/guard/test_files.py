"""Neither --in nor --out gives a job a hold on other files, or on those that the runner itself uses."""

import os

import pytest

PLANTS = """
import os, socket, stat, sys

def write(name, text="from the job"):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    open(name, "w").write(text)

os.chdir("out")
the_runners = ["policy.toml", "audit.jsonl", "state/state.db"]
for name in ("fine.txt", "linked/kept", "soft", *the_runners, "..\\\\up", "a\\x1b[2J"):
    write(name)
write("setuid")
os.chmod("setuid", 0o4755)
os.symlink(sys.argv[1], "absolute")
os.symlink("..", "up")
os.mkfifo("fifo")
socket.socket(socket.AF_UNIX).bind("socket")
try:
    os.mknod("device", stat.S_IFCHR | 0o666, os.makedev(1, 3))
except PermissionError:
    print("no device")
"""


@pytest.mark.threat("out-escape")
def test_links_devices_and_the_runners_own_files(run_job, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (kept := outside / "kept").write_text("kept")
    (tmp_path / "linked").symlink_to(outside)
    (tmp_path / "soft").symlink_to(kept)
    (tmp_path / "policy.toml").write_text(policy := 'allow = ["app.localhost"]\n')
    options = ["--out", ".", "--policy", "policy.toml", "--audit", "audit.jsonl"]
    result = run_job(PLANTS, *options, args=[kept], env={"RUNNER_HOME": tmp_path / "state"}).check(5)
    decisions = {event["resource"]: event["decision"] for event in result.events if event["action"] == "file.out"}
    assert [name for name, decision in decisions.items() if decision == "allowed"] == ["fine.txt", "soft"]
    assert (len(decisions), result.stdout) == (13, "no device\n")
    assert (os.listdir(outside), kept.read_text()) == (["kept"], "kept")  # noqa: PTH208
    assert (tmp_path / "policy.toml").read_text() == policy
    assert not any(os.path.lexists(tmp_path / name) for name in ("absolute", "up", "fifo", "socket", "setuid"))
    assert "\x1b" not in result.stderr


def test_too_much_fails_the_run_and_what_came_is_logged(runner, tmp_path):
    command = ["sh", "-c", "echo small > out/a.txt; truncate -s 1T out/b.bin"]
    result = runner("run", "--out", "out", "--", *command).check(5)
    assert "1,536 MiB" in result.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.txt"]
    assert [event["resource"] for event in result.events if event["action"] == "file.out"] == ["a.txt", "b.bin"]


@pytest.mark.threat("in-leak")
def test_a_folder_that_holds_the_real_login_or_the_vault_does_not_go_in(runner, site, state_file, runner_home):
    app = site()
    options = ["--allow", app, "--state", state_file(app, cookies={"sid": "real-session-value-0123456789"})]
    for folder in (".", runner_home):
        assert "holds a real login or key" in runner("run", *options, "--in", folder, "--", "true").check(2).stderr
