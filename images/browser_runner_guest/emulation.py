"""A run's time zone and device: checking their names, and the DevTools commands that make a page that device."""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path

from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import Message

# The systems of Playwright's devices, by their marks in a user agent.
_PLATFORMS = {"Android": "Android", "iPhone|iPad": "iOS", "Windows": "Windows", "Macintosh": "macOS"}


class UnknownName(Exception):
    """A zone or a device that the image does not have. The message is for the operator."""


def check_timezone(name: str) -> None:
    """Chromium would take any other name for UTC."""
    if not Path("/usr/share/zoneinfo", name).is_file():
        import zoneinfo

        raise _unknown("time zone", name, zoneinfo.available_timezones(), "Europe/Paris")


def find_device(name: str) -> Message:
    """One of Playwright's devices, as options for new_context()."""
    devices = json.loads(Path(layout.DEVICES).read_text(encoding="utf-8"))
    for known, device in devices.items():
        if known.lower() == name.lower():
            return dict(device)
    raise _unknown("device", name, devices, "Pixel 7")


def overrides(user_agent: str | None, device: Message | None) -> tuple[Message | None, dict[str, Message]]:
    """The parameters of Network.setUserAgentOverride, and the commands for each tab."""
    if user_agent is None:
        return None, {}
    # Without these, Chromium sends no client hints at all. It fills in its own brands and versions.
    architecture = "arm" if os.uname().machine == "aarch64" else "x86"
    hints = {"platform": "Linux", "platformVersion": "", "architecture": architecture, "model": "", "mobile": False}
    commands = {}
    if device:
        platform = next((name for mark, name in _PLATFORMS.items() if re.search(mark, user_agent)), "Linux")
        hints |= {"platform": platform, "mobile": device["is_mobile"]}
        screen = device.get("screen") or device["viewport"]
        is_upright = device["is_mobile"] and screen["width"] <= screen["height"]
        commands = {
            "Emulation.setDeviceMetricsOverride": {
                **device["viewport"],
                "screenWidth": screen["width"],
                "screenHeight": screen["height"],
                "deviceScaleFactor": device["device_scale_factor"],
                "mobile": device["is_mobile"],
                "screenOrientation": {
                    "type": "portraitPrimary" if is_upright else "landscapePrimary",
                    "angle": 90 if device["is_mobile"] and not is_upright else 0,
                },
            },
            "Emulation.setTouchEmulationEnabled": {"enabled": device["has_touch"]},
        }
    return {"userAgent": user_agent, "userAgentMetadata": hints}, commands


def _unknown(kind: str, name: str, known: Collection[str], example: str) -> UnknownName:
    import difflib

    alike = sorted(one for one in known if name.lower() in one.lower()) or difflib.get_close_matches(name, known)
    return UnknownName(
        f"There is no {kind} {name!r}. Give one such as {' or '.join(map(repr, alike[:3] or [example]))}."
    )
