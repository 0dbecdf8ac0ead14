"""Packages that the operator or a job adds to the image."""

import json
from dataclasses import replace
from unittest.mock import Mock

import pytest

from browser_runner.errors import InputError
from browser_runner.run import pending
from browser_runner.sandbox.job import Job
from browser_runner.sandbox.packages import Packages
from browser_runner.settings import load_settings


def packages_of(*dependencies):
    return Job.from_source(f"# /// script\n#\n# dependencies = {json.dumps(dependencies)}\n# ///\nprint()").packages


def test_a_jobs_header_names_wheels_other_than_playwright():
    wanted = ("lxml>=5,<7", "rich[jupyter]", "tomli; python_version < '3.11'", "playwright-stealth")
    assert packages_of(*wanted, "Playwright==1.40") == Packages(wanted, wheels_only=True)
    assert packages_of("playwright") is packages_of() is Job.from_source("print()").packages is None


@pytest.mark.threat("job-packages")
@pytest.mark.parametrize(
    "text",
    [
        *("--no-binary :all:", "a --config-settings=x", "a\n-r /host/pip.conf", "a @ https://files.test/a.zip", "."),
        *("git+https://git.test/a", "/host", "a.whl", "a.tar.gz", "a; python_version>'3' --hash=x", "a==${SECRET}", 7),
    ],
)
def test_a_header_can_name_no_option_path_or_url(text):
    with pytest.raises(InputError, match=r"job\.py, in its"):
        packages_of(text)


@pytest.mark.parametrize(
    ("dependency", "image", "settings", "is_pooled", "is_ignored"),
    [
        ("lxml", None, {}, False, False),
        ("lxml", "mine", {}, False, True),
        ("lxml", None, {"image": "mine"}, False, True),
        ("lxml", None, {"engine": "kubernetes"}, False, True),
        ("lxml", None, {}, True, True),
        ("a @ https://files.test/a.zip", "mine", {}, False, True),
        ("playwright", "mine", {}, False, False),
    ],
)
def test_a_sandbox_knows_when_it_ignores_a_header(monkeypatch, dependency, image, settings, is_pooled, is_ignored):
    engine = Mock()
    monkeypatch.setattr(pending, "open_engine", lambda _: engine)
    job = Job.from_source(f'# /// script\n# dependencies = ["{dependency}"]\n# ///\nprint()')
    settings = replace(load_settings(), **settings)
    sandbox = pending.prestart_sandbox(settings, image, None if is_pooled else job, harness=True)
    assert sandbox.ignores_header(job) is is_ignored
    assert bool(engine.launch.call_args.args[0].packages) is (dependency == "lxml" and not is_ignored)


@pytest.mark.container
def test_a_run_with_an_image_says_that_it_ignored_the_header(runner):
    job = '# /// script\n# dependencies = ["lxml"]\n# ///\ndef run(page):\n    return 7\n'
    result = runner.run_job(job, "--image", runner("image", "build").check().stdout.strip()).check()
    assert result.value == 7
    assert "header adds no packages" in result.stderr
