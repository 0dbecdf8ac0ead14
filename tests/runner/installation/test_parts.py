"""The parts of an install that need no root."""

import os
import plistlib
import pwd
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from browser_runner.cli.as_operator import refuse_peoples_files
from browser_runner.errors import InputError
from browser_runner.installation import daemon, layout, steps
from browser_runner.installation.accounts import writable_place

NOBODY = pwd.getpwnam("nobody")


@given(st.lists(st.text(st.characters(codec="ascii", min_codepoint=1), min_size=1), max_size=4))
def test_an_option_stays_one_word_of_the_units_command(options):
    [line] = [line for line in daemon.systemd_unit(["/bin/runner", *options]).split("\n") if "ExecStart=" in line[:10]]
    words = shlex.split(line.removeprefix("ExecStart="))[1:]
    assert not any(mark in word.replace(mark * 2, "") for word in words for mark in "%$")
    assert [word.replace("%%", "%").replace("$$", "$").encode().decode("unicode_escape") for word in words] == options


def test_launchd_runs_the_same_command_under_the_account():
    command = steps.Choices(options=["--actor", "<a&b>"]).command
    job = plistlib.loads(daemon.launchd_plist(command).encode())
    assert (job["ProgramArguments"], "browser-runner" in job["UserName"]) == (command, True)


@pytest.mark.threat("service-code")
def test_a_file_is_writable_by_way_of_any_folder_or_link(tmp_path):
    me = pwd.getpwuid(os.getuid())
    assert writable_place(Path("/usr/bin/env"), [NOBODY]) is None
    (tmp_path / "link").symlink_to("/usr/bin/env")
    assert writable_place(tmp_path / "link", [me])
    assert writable_place(Path("/tmp/not/there/yet"), [NOBODY]) == Path("/tmp").resolve()


@pytest.mark.threat("service-code")
def test_a_policy_is_shown_whole_and_cannot_name_a_persons_job(tmp_path):
    rule = 'allow = ["a.test"]\n[[rule]]\nmatch = "POST a.test/x"\ntier = "write"\n'
    (file := tmp_path / "work.toml").write_text(rule)
    [step] = steps.policy_steps([file], [], [NOBODY])
    assert 'match = "POST a.test/x"' in step.text
    (tmp_path / "undo.py").write_text("def run(page): pass")
    file.write_text(f'{rule}undo = {{ job = "{tmp_path}/undo.py" }}\n')
    with pytest.raises(InputError, match="undo job"):
        list(steps.policy_steps([file], [], [pwd.getpwuid(os.getuid())]))


def test_an_install_with_a_session_can_be_repeated_but_replaces_no_other_policy(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "POLICIES", tmp_path)
    (tmp_path / "work.toml").write_text('session = "work"\n')
    [step] = steps.policy_steps([], ["work"], [NOBODY])
    assert step.text.startswith("Replace the policy work")
    (tmp_path / "work.toml").write_text('session = "work"\nallow = ["a.test"]\n')
    with pytest.raises(InputError, match="there is a policy work already"):
        list(steps.policy_steps([], ["work"], [NOBODY]))


@pytest.mark.threat("service-code")
@pytest.mark.parametrize(
    "params",
    [
        *({"credentials": text} for text in ("/tmp/print", "sh -c 'cat /tmp/x | head'", "cat --in=/tmp/x", "sh mine")),
        {"script": "mine"},
        {"ca_file": "mine"},
        {"client_cert": ["a.test=mine"]},
    ],
)
def test_a_sign_in_uses_no_file_in_a_persons_reach(params, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").touch()
    tmp_path.chmod(0o777)
    with pytest.raises(InputError, match="not root's alone"):
        refuse_peoples_files(params, [NOBODY])
    command = "sh -c 'cat /etc/browser-runner/work 2>/dev/null' op://vault/item"
    refuse_peoples_files({"script": "/etc/browser-runner/in.py", "credentials": command}, [NOBODY])
