"""The guest's first steps, before it has an event loop. Imports here delay Chromium's start: keep them few."""

# pathlib is one of the slow ones.
# ruff: noqa: PTH103, PTH105, PTH123, PTH208, PTH211

import ctypes
import fcntl
import json
import os
import select
import signal
import sys
from collections import namedtuple
from collections.abc import Mapping, Sequence

from browser_runner_guest import chromium
from browser_runner_guest.protocol import layout

_PR_SET_DUMPABLE = 4
_FIRST_PRIVATE_FD = 10  # Above all that a child is given, so that placing one descriptor never overwrites another.

# Each holds this process's ends of a child's pipes.
Child = namedtuple("Child", "pid stdin stdout stderr")
Chromium = namedtuple("Chromium", "pid commands replies")
ForkedHarness = namedtuple("ForkedHarness", "child control")
InHarness = namedtuple("InHarness", "control driver_in driver_out")


def take_pipe() -> tuple[int, int]:
    """Move the pipe to descriptors that no child inherits, and put it out of the job's reach."""
    # The job has our uid. Not being dumpable closes /proc/1/fd, /proc/1/mem and ptrace to it.
    set_dumpable(False)
    # PID 1 gets only the signals that it handles, and Python handles this one.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    pipe = _private(0), _private(1)
    for _ in pipe:
        os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # Takes the lowest free number: 0, then 1.
    return pipe


def read_config(pipe_in: int) -> dict:  # type: ignore[type-arg]  # typing is slow to import
    def read(size: int) -> bytes:
        data = b""
        while len(data) < size:
            is_readable = select.select([pipe_in], [], [], layout.BOOT_WAIT)[0]
            more = os.read(pipe_in, size - len(data)) if is_readable else b""
            if not more:
                sys.exit("the runner went away")
            data += more
        return data

    config = dict(json.loads(read(int.from_bytes(read(4)))))
    if config["version"] != layout.PIPE_VERSION:
        sys.exit("this image's guest is of another version than the runner: build the image again")
    return config


def prepare_files(ca_pem: str) -> None:
    for folder in (layout.HOME, layout.RUN, layout.INPUTS, layout.OUTPUTS, layout.DOWNLOADS):
        os.makedirs(folder, exist_ok=True)
    write_file(layout.CA, ca_pem)
    os.chdir(layout.JOB)
    os.environ.update(
        dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), layout.PROXY_URL),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), f"127.0.0.1:{layout.CDP_PORT}"),
        **dict.fromkeys(
            ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
            layout.CA,
        ),
        HOME=layout.HOME,
        USER="sandbox",
        PYTHONUNBUFFERED="1",
        SANDBOX_CDP_URL=layout.CDP_URL,
        SANDBOX_STATE=layout.STATE,
    )


def write_file(path: str, text: str) -> None:
    """Replace a file in one step. It never opens what a job has put at `path`, such as a FIFO that would block."""
    draft = f"{path}.{os.urandom(4).hex()}"
    with open(draft, "x", encoding="utf-8") as file:
        file.write(text)
    os.replace(draft, path)


def start_chromium(config: dict) -> Chromium:  # type: ignore[type-arg]
    """Start the signed-in browser, and leave its flags for those that a job launches."""
    shared = chromium.shared_flags(config["ca_spki"], config["locale"], sandboxed=config["chromium_sandbox"])
    variables = {"TZ": config["timezone"], "LANGUAGE": config["locale"].replace("-", "_")}
    write_file(layout.CHROMIUM_FLAGS, "".join(f"{line}\n" for line in (*shared, *map("=".join, variables.items()))))
    add_locale(config["locale"])
    log = _private(os.open(layout.CHROMIUM_LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    (their_commands, commands), (replies, their_replies) = _pipe(), _pipe()
    argv = [chromium.BINARY, *shared, *chromium.FLAGS, "about:blank"]
    pid = _spawn(argv, os.environ | variables, {1: log, 2: log, 3: their_commands, 4: their_replies})
    return Chromium(pid, commands, replies)


def add_locale(locale: str) -> None:
    """Chromium formats dates and numbers for a language only if it finds a file of messages under that name."""
    os.makedirs(chromium.LOCALES, exist_ok=True)
    for name in {"en-US.pak", f"{locale}.pak"}.difference(os.listdir(chromium.LOCALES)):
        os.symlink(chromium.MESSAGES, f"{chromium.LOCALES}/{name}")


def start_driver() -> Child:
    """Playwright's node driver, as Playwright itself would start it once it has been imported."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    environment = {**os.environ, "PW_LANG_NAME": "python", "PW_LANG_NAME_VERSION": version}
    return start([layout.NODE, f"{layout.DRIVER}/package/cli.js", "run-driver"], environment)


def start(argv: Sequence[str], environment: Mapping[str, str]) -> Child:
    """Start a program in a process group of its own."""
    theirs, ours = _standard_pipes()
    try:
        return Child(_spawn(argv, environment, theirs), *ours)
    except BaseException:
        for fd in ours:
            os.close(fd)
        raise


def fork_harness(driver: Child) -> ForkedHarness | InHarness:
    """Returns twice, like fork. The copy keeps nothing of the guest's but its imports."""
    import socket

    control, their_control = (_private(end.detach()) for end in socket.socketpair())
    theirs, ours = _standard_pipes()
    if pid := os.fork():
        for fd in (*theirs.values(), their_control, driver.stdin, driver.stdout, driver.stderr):
            os.close(fd)
        return ForkedHarness(Child(pid, *ours), control)
    os.setpgid(0, 0)
    kept = {**theirs, 3: their_control, 4: driver.stdin, 5: driver.stdout, 6: driver.stderr}
    for target, fd in kept.items():
        os.dup2(fd, target, inheritable=target < 3)
    os.closerange(len(kept), 1024)
    set_dumpable(True)
    _make_expendable(os.getpid())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return InHarness(3, 4, 5)


def _spawn(argv: Sequence[str], environment: Mapping[str, str], fds: Mapping[int, int]) -> int:
    try:
        pid = os.posix_spawn(
            argv[0],
            list(argv),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in fds.items()],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    finally:
        for fd in set(fds.values()):
            os.close(fd)
    _make_expendable(pid)
    return pid


def _make_expendable(pid: int) -> None:
    """When memory runs out, the kernel is to kill this process and not the guest, which reports it."""
    try:
        with open(f"/proc/{pid}/oom_score_adj", "w") as score:
            score.write("500")
    except OSError:
        pass  # It has ended, or the runtime has no such file.


def _standard_pipes() -> tuple[dict[int, int], tuple[int, int, int]]:
    (their_in, stdin), (stdout, their_out), (stderr, their_err) = _pipe(), _pipe(), _pipe()
    return {0: their_in, 1: their_out, 2: their_err}, (stdin, stdout, stderr)


def _pipe() -> tuple[int, int]:
    reader, writer = os.pipe()
    return _private(reader), _private(writer)


def _private(fd: int) -> int:
    moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_PRIVATE_FD)
    os.close(fd)
    return moved


def set_dumpable(dumpable: bool) -> None:
    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, int(dumpable), 0, 0, 0):
        sys.exit("the guest could not protect itself: prctl failed")
