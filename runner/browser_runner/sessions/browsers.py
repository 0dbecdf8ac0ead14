"""The browsers that a person may have installed: their programs, their profiles, and which is the default."""

import os
import plistlib
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from browser_runner.errors import InputError
from browser_runner.terminal import one_line

_MAC = sys.platform == "darwin"
_MAC_SUPPORT = "Library/Application Support"
_MAC_HANDLERS = "Library/Preferences/com.apple.LaunchServices/com.apple.launchservices.secure.plist"


@dataclass(frozen=True, slots=True)
class DesktopBrowser:
    """A stable channel. Other channels have their own program and profiles, so they are other, unknown, browsers."""

    name: str
    commands: tuple[str, ...]
    linux_folder: str
    mac_app: str
    mac_folder: str
    system_ids: tuple[str, ...]  # What the desktop calls it when it is the default.

    def program(self) -> str | None:
        if _MAC:
            inner = f"Applications/{self.mac_app}.app/Contents/MacOS/{self.mac_app}"
            return next((str(root / inner) for root in (Path("/"), Path.home()) if (root / inner).exists()), None)
        return next(filter(None, map(shutil.which, self.commands)), None)

    def installed_program(self) -> str:
        if program := self.program():
            return program
        raise InputError(f"{self.name} is not installed. {_choices()}")

    def data_folder(self) -> Path:
        if _MAC:
            return Path.home() / _MAC_SUPPORT / self.mac_folder
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / self.linux_folder


BROWSERS = (
    DesktopBrowser(
        "chrome",
        commands=("google-chrome-stable", "google-chrome"),
        linux_folder="google-chrome",
        mac_app="Google Chrome",
        mac_folder="Google/Chrome",
        system_ids=("google-chrome.desktop", "com.google.chrome"),
    ),
    DesktopBrowser(
        "edge",
        commands=("microsoft-edge-stable", "microsoft-edge"),
        linux_folder="microsoft-edge",
        mac_app="Microsoft Edge",
        mac_folder="Microsoft Edge",
        system_ids=("microsoft-edge.desktop", "com.microsoft.edgemac"),
    ),
    DesktopBrowser(
        "brave",
        commands=("brave-browser-stable", "brave-browser", "brave"),
        linux_folder="BraveSoftware/Brave-Browser",
        mac_app="Brave Browser",
        mac_folder="BraveSoftware/Brave-Browser",
        system_ids=("brave-browser.desktop", "com.brave.browser"),
    ),
    DesktopBrowser(
        "chromium",
        commands=("chromium", "chromium-browser"),
        linux_folder="chromium",
        mac_app="Chromium",
        mac_folder="Chromium",
        system_ids=("chromium.desktop", "chromium-browser.desktop", "org.chromium.chromium"),
    ),
)


def has_screen() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def named_browser(name: str) -> DesktopBrowser:
    for browser in BROWSERS:
        if name.lower() in (browser.name, *browser.commands):
            return browser
    raise InputError(f'--browser: "{one_line(name)}" is not a browser or channel that runner knows. {_choices()}')


def default_browser() -> DesktopBrowser:
    system_id = _default_id()
    for browser in BROWSERS:
        if system_id in browser.system_ids:
            return browser
    if not system_id:
        raise InputError(f"The system does not say which browser is the default. {_choices()}")
    raise InputError(
        f'The default browser is "{one_line(system_id)}", which is not a browser or channel that runner knows. '
        f"{_choices()}"
    )


def any_browser() -> DesktopBrowser:
    """An installed browser, for work that needs no profile."""
    for browser in BROWSERS:
        if browser.program():
            return browser
    raise InputError(
        "Signing in needs Chrome, Edge, Brave or Chromium, and none is installed.\n"
        "Install one, sign in with --sandbox, or bring the login as a file with `runner session import`."
    )


def _default_id() -> str:
    try:
        if _MAC:
            handlers = plistlib.loads((Path.home() / _MAC_HANDLERS).read_bytes()).get("LSHandlers", [])
            chosen = (each.get("LSHandlerRoleAll") for each in handlers if each.get("LSHandlerURLScheme") == "https")
            return str(next(chosen, "com.apple.safari")).lower()
        command = ["xdg-settings", "get", "default-web-browser"]
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=False).stdout.strip()
    except (OSError, plistlib.InvalidFileException, subprocess.TimeoutExpired):
        return ""


def _choices() -> str:
    return f"Name one with --browser: {', '.join(browser.name for browser in BROWSERS)}."
