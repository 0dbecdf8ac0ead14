"""Calls a browser of `runner browse`, with one line of JSON each way on a Unix socket, and prints its reply.

The socket is in a folder that only its user can enter. The browser's process holds a lock beside it while it lives.
"""

import fcntl
import json
import os
import re
import socket
from contextlib import chdir
from pathlib import Path
from typing import IO, Any

from browser_runner.cli.browse_verbs import VERBS
from browser_runner.client.server import find_server
from browser_runner.errors import InputError, RunnerError
from browser_runner.settings import load_store_settings
from browser_runner.store.folders import private_folder
from browser_runner.terminal import one_line

_VERB_OF_TOOL = {f"browser_{verb.tool}": name for name, verb in reversed(VERBS.items())}


def folder() -> Path:
    """Each service has its own, so that no command reaches a browser that was opened elsewhere."""
    server = find_server()
    name = f"browse-{re.sub(r'[^0-9A-Za-z.]+', '-', server.url)}" if server else "browse"
    path = private_folder(private_folder(load_store_settings().home.absolute()) / name)
    if (status := path.lstat()).st_uid != os.geteuid() or status.st_mode & 0o077:
        raise RunnerError(f"{path} is open to other users, who could then use your browsers. Remove it.")
    return path


def connect(name: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with chdir(folder()):  # A socket's whole path may have only about 100 bytes.
            connection.connect(f"{name}.sock")
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def listen(name: str) -> socket.socket:
    """Call it with the browser's lock held, and before there is a thread that the working folder matters to."""
    listener = socket.socket(socket.AF_UNIX)
    with chdir(folder()):
        Path(f"{name}.sock").unlink(missing_ok=True)
        listener.bind(f"{name}.sock")
    return listener


def lock_file(name: str) -> IO[str]:
    return (folder() / f"{name}.lock").open("a")


def is_open(name: str) -> bool:
    if connection := connect(name):
        connection.close()
    return connection is not None


def open_names() -> list[str]:
    return [path.stem for path in sorted(folder().glob("*.sock")) if is_open(path.stem)]


def wait_until_gone(name: str) -> None:
    with lock_file(name) as file:
        fcntl.flock(file, fcntl.LOCK_SH)


def call(name: str, tool: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """The browser's reply, or None if it is not open."""
    if (connection := connect(name)) is None:
        return None
    try:
        with connection, connection.makefile("rb") as replies:
            connection.sendall(json.dumps({"tool": tool, "arguments": arguments}).encode() + b"\n")
            reply: dict[str, Any] = json.loads(replies.readline())
    except (OSError, ValueError):
        raise RunnerError(f"The browser {name} ended before it answered. See {folder() / f'{name}.log'}.") from None
    return reply


def close_browser(name: str) -> bool:
    """Returns when its run has ended. False if it was not open."""
    if (reply := call(name, "browser_close", {})) is None:
        return False
    wait_until_gone(name)
    if reply["exit_code"]:
        print(_printable(reply["notes"] + reply["page"]))
    return True


def call_and_print(name: str, tool: str, arguments: dict[str, Any]) -> int:
    """Returns the exit code."""
    picture = arguments.pop("filename", None) if tool == "browser_take_screenshot" else None
    if picture:
        arguments.setdefault(
            "type", {".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}.get(Path(picture).suffix, "png")
        )
    if (reply := call(name, tool, arguments)) is None:
        which = "" if name == "default" else f" -s={name}"
        raise InputError(f"No browser named {name} is open. Start one: runner browse{which} open URL --allow SITE")
    print(_printable(re.sub(r"\bbrowser_\w+", _as_verb, reply["notes"]) + reply["page"]))
    for image in reply["images"]:
        print(f"Saved {one_line(str(_save_picture(image, picture, arguments.get('type', 'png'))))}")
    return int(reply["exit_code"])


def _as_verb(found: re.Match[str]) -> str:
    verb = "dialog-accept or dialog-dismiss" if found[0] == "browser_handle_dialog" else _VERB_OF_TOOL.get(found[0])
    return f"`runner browse {verb}`" if verb else found[0]


def _printable(text: str) -> str:
    return "\n".join(map(one_line, text.expandtabs().split("\n")))


def _save_picture(encoded: str, filename: str | None, suffix: str) -> Path:
    # Imported here, since they would add a tenth to every command's start.
    import base64
    import tempfile

    try:
        if filename is None:
            descriptor, filename = tempfile.mkstemp(prefix="runner-page-", suffix=f".{suffix}")
        else:
            descriptor = os.open(filename, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            file.write(base64.b64decode(encoded))
    except OSError as error:
        raise RunnerError(f"--filename {filename}: {error.strerror}.") from None
    return Path(filename).absolute()
