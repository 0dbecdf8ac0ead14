import json

import pytest

from browser_runner.errors import InputError
from browser_runner.sessions import browsers
from browser_runner.sessions.grant.profile import find_profile


@pytest.fixture
def data():
    """Brave's folder, with three profiles."""
    folder = browsers.named_browser("brave").data_folder()
    for file in ("Default/Cookies", "Profile 1/Network/Cookies", "Profile 2/Cookies"):
        (folder / file).parent.mkdir(parents=True)
        (folder / file).touch()
    known = {"Default": {"name": "Home"}, "Profile 1": {"name": "Work"}}
    known["Profile 2"] = {"name": "Home", "force_signin_profile_locked": True}
    (folder / "Local State").write_text(json.dumps({"profile": {"last_used": "Profile 1", "info_cache": known}}))
    return folder


@pytest.fixture
def system_default(tmp_path, monkeypatch):
    def choose(desktop_file):
        (tmp_path / "xdg-settings").write_text(f"#!/bin/sh\necho {desktop_file}")
        (tmp_path / "xdg-settings").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    return choose


def test_the_default_browser_and_its_profile_last_used(data, system_default):
    system_default("brave-browser.desktop")
    assert find_profile(None, None).cookie_file == data / "Profile 1/Network/Cookies"
    (data / "Local State").write_text("{}")
    assert find_profile(None, None).cookie_file == data / "Default/Cookies"


@pytest.mark.parametrize("desktop_file", ["firefox.desktop", "brave-browser-beta.desktop", ""])
def test_another_default_is_refused_unless_a_browser_is_named(data, system_default, desktop_file):
    system_default(desktop_file)
    with pytest.raises(InputError, match="--browser"):
        find_profile(None, None)
    assert find_profile("Brave", None).folder == find_profile(None, data).folder == data / "Profile 1"


def test_a_profile_by_folder_or_by_name(data):
    for given in (data / "Profile 1", "Profile 1", "Work"):
        assert find_profile("brave", given).folder == data / "Profile 1"


@pytest.mark.parametrize(("given", "why"), [("Home", "one profile"), ("Play", "Work"), ("Profile 2", "locked")])
def test_an_unclear_or_locked_profile_is_refused(data, given, why):
    with pytest.raises(InputError, match=why):
        find_profile("brave", given)


@pytest.mark.parametrize("text", ["{", "[]", '{"profile": 1}', '{"profile": {"info_cache": {"Default": 1}}}'])
def test_a_damaged_local_state_is_not_guessed_around(data, text):
    (data / "Local State").write_text(text)
    with pytest.raises(InputError, match="damaged"):
        find_profile("brave", None)
