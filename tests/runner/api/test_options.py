import subprocess
import sys
from dataclasses import fields

import pytest

import browser_runner
from browser_runner import InputError, Job, Options, SignInNeeded, open_run, run_job
from browser_runner.api.options import make_spec
from browser_runner.run.spec import RunSpec

JOB = Job.from_source("def run(page): ...")


def test_importing_the_package_imports_nothing_else():
    script = "import sys; old = set(sys.modules); import browser_runner; print(*set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["browser_runner"]


def test_every_name_is_there_whatever_was_imported_first():
    import browser_runner.run.run

    assert all(type(getattr(browser_runner, name)) is not type(sys) for name in browser_runner.__all__)
    assert set(browser_runner.__all__) <= set(dir(browser_runner))


def test_a_misspelt_name_is_an_attribute_error():
    assert not hasattr(browser_runner, "run_jobs")


def test_the_options_are_those_of_the_spec():
    assert {*Options.__annotations__, "job"} == {field.name for field in fields(RunSpec)}


def test_one_item_stands_for_a_list_and_a_login_may_be_a_mapping_or_text(tmp_path):
    spec = make_spec({"allow": "a.test", "inputs": tmp_path, "state": {"cookies": []}}, None)
    assert (spec.allow, spec.inputs, spec.state) == (("a.test",), (tmp_path,), b'{"cookies": []}')
    assert make_spec({"state": '{"cookies": []}'}, None).state == spec.state


async def listener(event): ...


@pytest.mark.container
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alow": ["a.test"]}, "no option alow. Did you mean allow?"),
        ({"timeout": -1}, "timeout: give a number of seconds"),
        ({"approvals": "yes"}, "approvals: Input should be 'ask', 'queue' or 'deny'"),
        ({"env": {"A": 12345}}, "env: Input should be a valid string"),
        ({"state": 12345}, "state: "),
        ({"allow": "com"}, "public suffix"),
        ({"policy": "absent.toml"}, "absent.toml: cannot be read"),
        ({"approver": True}, "approver: give a function"),
        ({"approver": print, "approvals": "deny"}, "nobody is asked"),
        ({"on_event": listener}, "on_event: give a plain function"),
        ({"image": "browser-runner-test:absent"}, "no such image"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError) as from_job:
        run_job(JOB, **options)
    with pytest.raises(InputError) as from_open, open_run(**options):
        pytest.fail("the block ran")
    assert str(from_job.value) == str(from_open.value)
    assert message in str(from_job.value)
    assert "12345" not in str(from_job.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "absent.py: No such file"),
        (["def run(page):\n    pass"], "Job.from_source"),
        ([print], "Job.from_source"),
        ([JOB, "seven"], "list of strings"),
        ([JOB, [7]], "list of strings"),
    ],
)
def test_a_bad_job_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        run_job(*arguments)


def test_a_missing_session_needs_a_sign_in():
    with pytest.raises(SignInNeeded, match="absent"):
        run_job(JOB, session="absent")
