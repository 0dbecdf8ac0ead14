"""The real `runner` command, in the foreground, in the background or on a terminal."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
from dataclasses import dataclass
from pathlib import Path

from tests.support.waiting import wait_until

RUNNER = Path(sys.executable).with_name("runner")

# Opening a terminal in a session that has none makes it the controlling one, so Ctrl-C and /dev/tty work.
_TAKE_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); os.execv(sys.argv[1], sys.argv[1:])"
)


@dataclass
class Result:
    exit_code: int
    stdout: str
    stderr: str
    events: list

    def __str__(self):
        return f"exit code {self.exit_code}\n--- stdout\n{self.stdout}\n--- stderr\n{self.stderr}"

    def check(self, exit_code=0):
        assert self.exit_code == exit_code, str(self)
        return self

    @property
    def value(self):
        """What the job returned: the last line of stdout."""
        assert self.stdout.strip(), str(self)
        return json.loads(self.stdout.splitlines()[-1])

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def run_id(self):
        assert self.events, str(self)
        return self.events[0]["run_id"]

    @property
    def requests(self):
        """The events that are decisions on requests."""
        return [event for event in self.events if event.get("method") and event.get("tier")]

    @property
    def denied(self):
        return [(event["site"], event["reason"]) for event in self.requests if event["decision"] == "denied"]


class Process:
    """A `runner` that is still going. On a terminal, all that it writes is in `stdout`."""

    def __init__(self, argv, *, audit_file, env, cwd, terminal):
        self._audit_file = audit_file
        self._output = (bytearray(), bytearray())
        options = {"env": env, "cwd": cwd, "start_new_session": True}
        if terminal:
            ours, theirs = os.openpty()
            argv = [sys.executable, "-IS", "-c", _TAKE_TERMINAL, *argv]
            self._popen = subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, **options)
            os.close(theirs)
            self._input = os.fdopen(ours, "r+b", buffering=0)
            sources = [self._input]
        else:
            pipe = subprocess.PIPE
            self._popen = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, **options)
            self._input = self._popen.stdin
            sources = [self._popen.stdout, self._popen.stderr]
        self.pid = self._popen.pid
        self._readers = [
            threading.Thread(target=_collect, args=pair, daemon=True)
            for pair in zip(sources, self._output, strict=False)
        ]
        for reader in self._readers:
            reader.start()

    @property
    def stdout(self):
        return self._output[0].decode(errors="replace")

    @property
    def stderr(self):
        return self._output[1].decode(errors="replace")

    @property
    def events(self):
        """The audit events so far."""
        if not (self._audit_file and self._audit_file.exists()):
            return []
        return [json.loads(line) for line in self._audit_file.read_bytes().split(b"\n")[:-1]]

    @property
    def run_id(self):
        return self.wait_for(lambda: self.events)[0]["run_id"]

    @property
    def running(self):
        return self._popen.poll() is None

    def wait_for(self, expected, timeout=60):
        """Wait for a regular expression in the output, or for a function to be true. Fails early if the runner ends."""
        condition = expected if callable(expected) else lambda: re.search(expected, f"{self.stdout}\n{self.stderr}")
        with contextlib.suppress(AssertionError):
            wait_until(lambda: condition() or not any(reader.is_alive() for reader in self._readers), timeout)
        found = condition()
        assert found, f"never saw {expected!r}\n--- stdout\n{self.stdout}\n--- stderr\n{self.stderr}"
        return found

    def send(self, data):
        self._input.write(data.encode() if isinstance(data, str) else data)

    def close_input(self):
        self._input.close()

    def signal(self, number):
        self._popen.send_signal(number)

    def wait(self, timeout=120):
        try:
            self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {timeout} s\n{self.stdout}\n{self.stderr}") from None
        for reader in self._readers:
            reader.join(5)
        return Result(self._popen.returncode, self.stdout, self.stderr, self.events)

    def close(self):
        self.signal(signal.SIGKILL)
        self._popen.wait()
        self._input.close()


def _collect(source, output):
    # A terminal whose other end has closed gives an error in place of the end of the file.
    with source, contextlib.suppress(OSError, ValueError):
        while data := source.read(1 << 16):
            output += data


class Runner:
    """Runs the command in `folder`. An argument may be a path, a site, or a list of arguments."""

    def __init__(self, folder, command=RUNNER):
        self._folder = folder
        self._command = command
        self._numbers = itertools.count(1)
        self._processes = []

    def __call__(self, *args, stdin=b"", timeout=120, **options):
        process = self.start(*args, **options)
        with contextlib.suppress(BrokenPipeError):
            process.send(stdin)
        process.close_input()
        return process.wait(timeout)

    def start(self, *args, env=None, cwd=None, terminal=False):
        """`env` adds to the environment; a value of None removes the variable."""
        args = [str(item) for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])]
        cwd, audit_file = Path(cwd or self._folder), None
        if "--audit" in args[:-1]:
            audit_file = cwd / args[args.index("--audit") + 1]
        elif args[:1] == ["run"]:
            audit_file = self._folder / f"audit-{next(self._numbers)}.jsonl"
            args[1:1] = ["--audit", str(audit_file)]
        env = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        process = Process([self._command, *args], audit_file=audit_file, env=env, cwd=cwd, terminal=terminal)
        self._processes.append(process)
        return process

    def patch(self, source):
        """From now on the command runs this Python first, such as to change a limit that has no setting."""
        self._command = self._folder / "patched-runner"
        main = "from browser_runner import cli; cli.main()"
        self._command.write_text(f"#!{sys.executable}\n{textwrap.dedent(source)}\n{main}\n")
        self._command.chmod(0o700)

    def job(self, source):
        """Write a job's file. The source may be indented."""
        path = self._folder / f"job{next(self._numbers)}.py"
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    def run_job(self, source, *options, args=(), **keywords):
        return self("run", *options, self.job(source), *args, **keywords)

    def start_job(self, source, *options, args=(), **keywords):
        return self.start("run", *options, self.job(source), *args, **keywords)

    def close(self):
        for process in self._processes:
            process.close()
