"""A session's sign-in script, and the command that prints its credentials.

Only the command line makes one. The credentials are read anew for each sign-in, and are never stored.
"""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from browser_runner.errors import InputError, SignInNeeded, reading

MIN_INTERVAL = 3600.0
_COMMAND_TIME = 120.0
_MAX_OUTPUT = 64 * 1024
_VARIABLE = re.compile(r"(?:export )?([A-Za-z_]\w*)=([^\0]*)", re.ASCII)
_MODULE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".lua")


@dataclass(frozen=True, slots=True)
class SignInScript:
    """All that an automatic sign-in needs, as it was when the operator ran the script.

    `sites` are those that the operator named, and may be written to. `origins` are all that the script reached then.
    """

    name: str
    source: str = field(repr=False)
    command: tuple[str, ...] = field(repr=False)
    url: str = field(repr=False)
    sites: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    resolve: tuple[str, ...] = ()
    ca_file: str | None = None
    client_cert: tuple[str, ...] = ()

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the command names, also inside a shell's argument. No job may read or replace them.

        A program among them may import from its own folder, so `FOLDER/*.py` and the like stand for such modules.
        """
        inside = (_in_home(os.path.expandvars(word)) for word in _inner_words(self.command))
        named = [*self.command, *inside, self.ca_file or "", *(option.partition("=")[2] for option in self.client_cert)]
        files = [path for path in named if path.startswith("/") and _is_file(path)]
        return tuple(dict.fromkeys([*files, *filter(None, map(_modules_beside, files))]))


def _inner_words(command: Sequence[str]) -> list[str]:
    """The words of each argument, read as a shell's command line."""
    words: list[str] = []
    for argument in command[1:]:
        lexer = shlex.shlex(argument, posix=True, punctuation_chars="();<>|&`")
        lexer.whitespace_split = True
        with suppress(ValueError):
            words += [part for word in lexer for part in (word, *re.findall(r"[^\s()`=]+", word))]
    return words


def _modules_beside(file: str) -> str | None:
    path = Path(file).resolve()
    suffix = path.suffix
    with suppress(OSError), path.open("rb") as program:
        suffix = ".py" if re.match(rb"#!.*python", program.readline(200)) else suffix
    return str(path.with_name(f"*{suffix}")) if suffix in _MODULE_SUFFIXES else None


def parse_command(text: str) -> tuple[str, ...]:
    """Split a command as a shell would, and make its program and the files that it names absolute."""
    with reading("--credentials"):
        words = shlex.split(text)
    if operator := next((word for word in words if word in ("|", "&&", "||", ";", "<", ">")), None):
        raise InputError(f"--credentials: no shell runs the command, so {operator} would be an argument. Use a script.")
    if "cd" in _inner_words(words):
        raise InputError(
            "--credentials: after a cd, its files cannot be told, or kept from jobs. Give their full paths."
        )
    if not (words and (program := shutil.which(_in_home(words[0])))):
        raise InputError('--credentials: the program was not found. Give a command, such as "pass show work/wiki".')
    return (str(Path(program).absolute()), *map(_with_absolute_file, words[1:]))


def _with_absolute_file(word: str) -> str:
    option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    path = _in_home(value)
    return f"{option}{equals}{Path(path).absolute()}" if _is_file(path) else word


def _in_home(path: str) -> str:
    return f"{Path.home()}{path[1:]}" if path.startswith("~/") else path


def _is_file(path: str) -> bool:
    with suppress(OSError):  # An argument can be too long for a name.
        return Path(path).is_file()
    return False


def read_credentials(command: tuple[str, ...], *, attended: bool) -> dict[str, str]:
    """Run the command, and return the variables that it prints. It blocks. Raises SignInNeeded.

    Only if `attended` does the command get this process's stdin and stderr.
    """
    import subprocess

    stream = None if attended else subprocess.DEVNULL
    try:
        # Never in a run's own folder, where a job's output could become a module or a file that the command reads.
        done = subprocess.run(
            command, stdin=stream, stdout=subprocess.PIPE, stderr=stream, cwd="/", timeout=_COMMAND_TIME, check=False
        )
    except OSError as error:
        raise SignInNeeded(f"the credentials command {Path(command[0]).name} did not start: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SignInNeeded(f"the credentials command took more than {_COMMAND_TIME:g} s") from None
    if done.returncode:
        raise SignInNeeded(f"the credentials command exited with {done.returncode} (it runs in /, with no shell)")
    if len(done.stdout) > _MAX_OUTPUT:
        raise SignInNeeded(f"the credentials command printed more than {_MAX_OUTPUT // 1024} KB")
    return _variables(done.stdout.decode("utf-8-sig", "replace"))


def _variables(text: str) -> dict[str, str]:
    """A value is the rest of its line, exactly: a password may well have quotes or spaces at its ends."""
    variables = {}
    for number, line in enumerate(re.split("\r?\n", text), 1):
        if found := _VARIABLE.fullmatch(line):
            variables[found[1]] = found[2]
        elif line.strip() and not line.startswith("#"):
            raise SignInNeeded(f"line {number} of the credentials command's output is not KEY=VALUE")
    if not variables:
        raise SignInNeeded("the credentials command printed no KEY=VALUE line")
    return variables
