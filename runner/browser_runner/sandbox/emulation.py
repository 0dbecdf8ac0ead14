"""The time zone, language and device of a run's browser. The guest checks the names against what its image has."""

import filecmp
import os
import re
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from browser_runner.errors import InputError

_LOCALTIME = Path("/etc/localtime")
_ZONES = Path("/usr/share/zoneinfo")
_ZONE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_+-]{0,30}(/[A-Za-z0-9_+-]{1,30}){0,2}")
_LOCALE = re.compile(r"([a-z]{2,3})(?:[-_]([a-z]{4}))?(?:[-_]([a-z]{2}|[0-9]{3}))?(?:[.@].*)?", re.ASCII | re.I)


@dataclass(frozen=True, slots=True)
class Emulation:
    timezone: str  # An IANA name.
    locale: str  # A BCP 47 tag.
    device: str | None = None  # One of Playwright's, or None for a desktop.


def choose_emulation(
    timezone: str | None = None,
    locale: str | None = None,
    device: str | None = None,
    env: Mapping[str, str] | None = None,
) -> Emulation:
    """Check the options, and take this machine's zone and language for those not given. `env` is the job's."""
    if timezone is None and env and env.get("TZ"):
        timezone = env["TZ"].removeprefix(":")
    if timezone is not None and not _ZONE_NAME.fullmatch(timezone):
        raise InputError(f"{timezone!r} is not the name of a time zone. Give one such as Europe/Paris.")
    tag = _host_locale() if locale is None else _language_tag(locale)
    if tag is None:
        raise InputError(f"{locale!r} is not a locale. Give a language tag, such as de or pt-BR.")
    if device is not None and not (device.isprintable() and 0 < len(device) <= 100):
        raise InputError(f"{device!r} is not the name of a device. Give one such as 'Pixel 7'.")
    return Emulation(timezone or _host_timezone(), tag, None if (device or "").lower() == "desktop" else device)


def _host_timezone() -> str:
    given = os.environ.get("TZ", str(_LOCALTIME)).removeprefix(":")
    file = _ZONES / given
    if given.startswith("/") and file.is_file():
        given = _name_of_zone_file(file) or ""
    given = re.sub("^(posix|right)/", "", given)
    if _ZONE_NAME.fullmatch(given) and ("/" in given or (_ZONES / given).is_file()):
        return given
    # A rule, such as JST-9, which Chromium would take for UTC.
    hours, rest = divmod(time.timezone, 3600)
    if time.daylight or rest:
        raise InputError("This machine's time zone has no name that a browser knows. Set TZ to one, as Europe/Paris.")
    return f"Etc/GMT{hours:+d}" if hours else "UTC"


def _name_of_zone_file(file: Path) -> str | None:
    """It is usually a link into the zone database, and otherwise a copy of a file there."""
    for target in (file.readlink(), file.resolve()) if file.is_symlink() else ():
        if found := re.search(r"zoneinfo[^/]*/(.+)", str(target)):
            return found[1]
    copies = (path for path in sorted(_ZONES.rglob("*")) if path.is_file() and not path.is_symlink())
    return next((str(path.relative_to(_ZONES)) for path in copies if filecmp.cmp(path, file, shallow=False)), None)


def _host_locale() -> str:
    """As Chromium finds it."""
    given = next(filter(None, map(os.environ.get, ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))), "")
    if not given and sys.platform == "darwin":  # Programs that the desktop starts have none of those.
        import subprocess

        given = subprocess.getoutput("/usr/bin/defaults read -g AppleLocale")
    return _language_tag(given.partition(":")[0]) or "en-US"


def _language_tag(text: str) -> str | None:
    """`pt-BR` for `pt_BR.UTF-8` or `pt-br`."""
    if not (found := _LOCALE.fullmatch(text)):
        return None
    language, script, region = found.groups("")
    return "-".join(filter(None, (language.lower(), script.title(), region.upper())))
