"""The commands that people type most, beside an interpreter that does nothing."""

import subprocess
import sys
from contextlib import closing
from functools import partial

from benchmarks.harness import Row
from tests.support.cli import RUNNER, Runner
from tests.support.state import cookie, write_state

SITE = "app.localhost"
COMMANDS = {
    "--help": [],
    "ps": [],
    "approvals": [],
    "session list": [],
    "policy explain": ["--allow", SITE, "GET", f"https://{SITE}/"],
}


def rows(folder):
    state = write_state(folder / "state.json", {"cookies": [cookie(SITE, "sid", "0123456789abcdef")], "origins": []})
    with closing(Runner(folder)) as runner:
        runner("session", "import", "app", state, "--site", SITE).check()
    contenders = {"`python -c pass`": partial(_run, sys.executable, "-c", "pass")}
    for name, arguments in COMMANDS.items():
        contenders[f"`runner {name}`"] = partial(_run, RUNNER, *name.split(), *arguments)
    yield Row("a quick command", contenders, rounds=9)


def _run(*argv):
    subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)
