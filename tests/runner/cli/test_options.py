import pytest

from browser_runner.api.options import in_python_terms


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        (["run", "--out", "a", "--out=b", "job.py"], "--out"),
        (["mcp", "--timeout", "1", "--timeout", "2"], "--timeout"),
        (["session", "import", "a", "file", "--ttl", "1d", "--ttl", "2d"], "--ttl"),
    ],
)
def test_an_option_that_takes_one_value_is_refused_when_given_twice(runner, command, flag):
    assert f"{flag} is given more than once" in runner(command).check(2).stderr


def test_a_repeatable_option_and_the_jobs_own_arguments_may_repeat(runner):
    result = runner("run", "--allow", "a.test", "--allow", "b.test", "absent.py", "--out", "a", "--out", "b")
    assert "absent.py: No such file" in result.check(2).stderr


def test_python_callers_read_keywords_but_a_quoted_command_keeps_its_flags():
    message = "--in a: too large. Raise --approval-timeout, or see `runner check --policy p` and --no-such."
    expected = "inputs a: too large. Raise approval_timeout, or see `runner check --policy p` and --no-such."
    assert in_python_terms(message) == expected
