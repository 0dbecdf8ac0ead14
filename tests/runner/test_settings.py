from dataclasses import fields
from pathlib import Path

import pytest

from browser_runner.errors import InputError
from browser_runner.settings import Settings, load_settings, parse_duration, variable


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("8h", 28800), (" 1H 30m", 5400), ("1.5d", 129600), ("2 w", 1209600)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "0s", "-1d", "1,5h", "1y", "500ms", "1mo", "d", "99999d"])
def test_unclear_durations_are_refused(text):
    with pytest.raises(ValueError, match="Give a"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("memory", "512m", 512 * 1024**2),
        ("memory", "2GB", 2 * 1024**3),
        ("memory", "1Gi", 1024**3),
        ("timeout", "30", 30),
        ("approval_timeout", "2m", 120),
        ("retention", "7d\r\n", 604800),
        ("chromium_sandbox", "Off", False),
        ("approvals", "QUEUE", "queue"),
        ("actor", "Triager", "Triager"),
        ("image", "", None),
        ("home", "~/state", Path.home() / "state"),
    ],
)
def test_values_as_people_write_them(monkeypatch, name, text, value):
    monkeypatch.setenv(variable(name), text)
    assert getattr(load_settings(), name) == value


@pytest.mark.parametrize(
    ("name", "text"),
    [("retention", "30"), ("memory", "512"), ("cpus", "nan"), ("pids", "0"), ("timeout", "-1"), ("engine", "lxc")],
)
def test_a_bad_value_names_its_variable(monkeypatch, name, text):
    monkeypatch.setenv(variable(name), text)
    with pytest.raises(InputError, match=f"^{variable(name)}: "):
        load_settings()


def test_repr_shows_no_secret():
    assert "hidden" not in repr(Settings(key="hidden", database_url="hidden", token="hidden", approver_token="hidden"))


def test_every_variable_is_documented():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert [setting.name for setting in fields(Settings) if f"`{variable(setting.name)}`" not in page] == []
