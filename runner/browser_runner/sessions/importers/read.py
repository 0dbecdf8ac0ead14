"""Reading a login from a file, whichever of the known formats it has."""

import json
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

from browser_runner.errors import InputError
from browser_runner.sessions.importers.contents import Contents
from browser_runner.sessions.importers.cookie_table import parse_cookie_table
from browser_runner.sessions.importers.cookies_txt import parse_cookies_txt
from browser_runner.sessions.importers.copied_requests import parse_copied_request
from browser_runner.sessions.importers.json_files import parse_json
from browser_runner.sessions.importers.select import check_sites, select
from browser_runner.sessions.report import LoginReport
from browser_runner.terminal import one_line
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login

MAX_BYTES = 32 * 2**20


def read_login(source: Path | str | bytes, sites: Sequence[Site]) -> tuple[Login, LoginReport]:
    """`source` is a file, "-" for stdin, or the file's bytes. Only what belongs to `sites` is kept."""
    check_sites(sites)
    name = "the login"
    exposure = []
    try:
        if isinstance(source, bytes):
            data = source
        elif str(source) == "-":
            name, data = "stdin", sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            name = one_line(str(source))
            with Path(source).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            exposure = _exposure(Path(source))
        login, report = select(_parse(data, sites), sites)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}. Give a storageState, a cookies.txt or a JSON file.") from None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    report.warnings += exposure
    return login, report


def _parse(data: bytes, sites: Sequence[Site]) -> Contents:
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES // 2**20} MB. Export only the sites that you need.")
    if data.startswith(b"SQLite format 3"):
        raise ValueError("this is a browser's own database. Use `runner session grant`, or export the cookies.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: not UTF-8 text. Export the file again, or save it as UTF-8.") from None
    if not text.strip():
        raise ValueError("it is empty. Export the login again.")
    if _is_json(text):
        return parse_json(text)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return parse_copied_request(text.strip(), sites) or parse_cookie_table(text) or parse_cookies_txt(text, sites)


def _is_json(text: str) -> bool:
    start = text.lstrip()[:6]
    # A cookies.txt may open with an IPv6 host.
    return start.startswith("{") or (start.startswith("[") and not start[1:].lstrip("0123456789abcdef").startswith(":"))


def _exposure(path: Path) -> list[str]:
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        return []
    warnings = []
    if mode & (stat.S_IRGRP | stat.S_IROTH):
        warnings.append(f"{path} is readable by others, and it holds a login. Delete it, or `chmod 600` it.")
    if any((folder / ".git").exists() for folder in path.resolve().parents):
        warnings.append(f"{path} is in a git work tree, where a commit could publish it. Delete it, or move it out.")
    return warnings
