"""Which browser and which profile a grant reads. Whatever cannot be told for sure is a refusal."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from browser_runner.errors import InputError
from browser_runner.sessions.browsers import BROWSERS, DesktopBrowser, default_browser, named_browser

LOCAL_STATE = "Local State"
_COOKIE_FILES = ("Network/Cookies", "Cookies")


@dataclass(frozen=True, slots=True)
class Profile:
    browser: DesktopBrowser
    folder: Path
    cookie_file: Path
    key_settings: object = field(repr=False)  # Tells the browser where the system keeps its key.

    def __str__(self) -> str:
        return f"{self.browser.name}'s profile {self.folder}"


def find_profile(browser_name: str | None, given: str | Path | None) -> Profile:
    """`given` is a profile's folder, the folder that holds the profiles, or a profile's name."""
    path = None if given is None else Path(given).expanduser().resolve()
    browser = named_browser(browser_name) if browser_name else _owner(path) or default_browser()
    if path and path.is_dir():
        folder = _last_used(path) if (path / LOCAL_STATE).exists() else path
    elif given is None:
        folder = _last_used(browser.data_folder())
    else:
        folder = _by_name(browser.data_folder(), str(given))

    state = _local_state(folder.parent)
    if _profiles(state).get(folder.name, {}).get("force_signin_profile_locked"):
        raise InputError(f"{folder} is locked. Open it in {browser.name} and unlock it first.")
    return Profile(browser, folder, _cookie_file(folder), state.get("os_crypt", {}))


def _owner(path: Path | None) -> DesktopBrowser | None:
    return next((each for each in BROWSERS if path and path.is_relative_to(each.data_folder().resolve())), None)


def _last_used(data_folder: Path) -> Path:
    if not data_folder.is_dir():
        raise InputError(f"There is no browser profile in {data_folder}. Give its folder with --profile.")
    # The browser leaves `last_used` out for as long as it is "Default".
    return data_folder / str(_local_state(data_folder).get("profile", {}).get("last_used") or "Default")


def _by_name(data_folder: Path, name: str) -> Path:
    shown = {folder: str(about.get("name")) for folder, about in _profiles(_local_state(data_folder)).items()}
    matches = [name] if name in shown else [folder for folder in shown if shown[folder] == name]
    if len(matches) == 1:
        return data_folder / matches[0]
    known = ", ".join(f'"{folder}" ({shown[folder]})' for folder in shown) or "none"
    raise InputError(f'--profile: "{name}" is neither a folder nor the name of one profile. Profiles: {known}.')


def _profiles(state: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return dict(state.get("profile", {}).get("info_cache", {}))


def _local_state(data_folder: Path) -> dict[str, Any]:
    file = data_folder / LOCAL_STATE
    try:
        state = json.loads(file.read_bytes())
        if all(isinstance(about, dict) for about in _profiles(state).values()):
            return dict(state)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, TypeError, AttributeError):
        pass
    raise InputError(f"{file} is damaged. Start the browser once to repair it, or use `runner session login`.")


def _cookie_file(folder: Path) -> Path:
    try:
        found = [folder / name for name in _COOKIE_FILES if (folder / name).is_file()]
        if found:
            # A browser that moved its database may have left the old one behind.
            return max(found, key=lambda file: file.stat().st_mtime)
    except OSError as error:
        raise InputError(f"{folder} is locked: {error.strerror}.") from None
    raise InputError(f"{folder} has no cookie database. Give a browser profile's folder with --profile.")
