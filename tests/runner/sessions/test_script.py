import shutil
from pathlib import Path

import pytest

from browser_runner.errors import InputError, SignInNeeded
from browser_runner.sandbox.host_files import why_reserved
from browser_runner.sessions.script import SignInScript, parse_command, read_credentials


@pytest.mark.threat("script-tampering")
def test_a_command_is_absolute_and_names_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my creds", "key", "inner"):
        (tmp_path / name).touch()
    command = parse_command(f"sh -c 'cat <{tmp_path}/inner' 'my creds' --key=key missing")
    assert command[0] == shutil.which("sh")
    assert command[3:] == (f"{tmp_path}/my creds", f"--key={tmp_path}/key", "missing")
    files = SignInScript("a.py", "", command, "").files
    assert set(files) == {command[0], *(f"{tmp_path}/{name}" for name in ("my creds", "key", "inner"))}


@pytest.mark.threat("script-tampering")
@pytest.mark.parametrize("inner", ['cat "$HOME/my creds"', 'echo "A=$(cat ~/creds)"', "echo A=`cat ${HOME}/creds`"])
def test_files_are_found_inside_a_shells_argument(tmp_path, monkeypatch, inner):
    monkeypatch.setenv("HOME", str(tmp_path))
    (file := tmp_path / ("my creds" if "my" in inner else "creds")).touch()
    assert str(file) in SignInScript("a.py", "", ("/bin/sh", "-c", inner), "").files


@pytest.mark.threat("script-tampering")
def test_a_job_can_add_no_module_beside_the_command_nor_put_back_a_missing_file(tmp_path):
    (tmp_path / "creds.py").touch()
    (tmp_path / "key").touch()
    reserved = list(
        map(Path, SignInScript("a.py", "", parse_command(f"sh {tmp_path}/creds.py {tmp_path}/key"), "").files)
    )
    (tmp_path / "key").unlink()
    names = ["getpass.py", "json/__init__.py", "key", "report.csv"]
    assert [name for name in names if not why_reserved(tmp_path, name, reserved, replace=True)] == ["report.csv"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("sh -c 'cd /a && cat b'", "full paths"),
        ("", "not found"),
        ("no-such-program", "not found"),
        ("cat a | cat", "no shell"),
        ("'", "quot"),
    ],
)
def test_bad_commands(text, said):
    with pytest.raises(InputError, match=said):
        parse_command(text)


def test_a_value_is_the_rest_of_its_line(tmp_path):
    (tmp_path / "creds").write_bytes("\ufeff# wiki\r\nUSER=a\r\n\r\nexport PASSWORD= 'é=#\" \r\n".encode())
    found = read_credentials(parse_command(f"cat {tmp_path}/creds"), attended=False)
    assert found == {"USER": "a", "PASSWORD": " 'é=#\" "}


@pytest.mark.threat("script-tampering")
def test_the_command_does_not_run_in_a_runs_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_credentials(parse_command("sh -c 'echo AT=$(pwd -P)'"), attended=False) == {"AT": "/"}


@pytest.mark.threat("script-credentials")
@pytest.mark.parametrize(
    ("program", "said"), [("echo hunter2", "line 1"), ("true", "no KEY=VALUE"), ("echo A=hunter2; exit 3", "with 3")]
)
def test_a_failure_quotes_no_output(program, said):
    with pytest.raises(SignInNeeded, match=said) as caught:
        read_credentials(parse_command(f"sh -c '{program}'"), attended=False)
    assert "hunter2" not in str(caught.value)
