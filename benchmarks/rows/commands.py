"""The commands that people type most, beside an interpreter that does nothing."""

import os
import subprocess
import sys
from contextlib import closing
from functools import partial

from benchmarks.harness import Row
from tests.support.cli import RUNNER, Runner
from tests.support.service import running_service
from tests.support.state import cookie, write_state

SITE = "app.localhost"
COMMANDS = {
    "--help": [],
    "ps": [],
    "approvals": [],
    "session list": [],
    "policy explain": ["--session", "app", "GET", f"https://{SITE}/"],
}


def rows(folder):
    state = write_state(folder / "state.json", {"cookies": [cookie(SITE, "sid", "0123456789abcdef")], "origins": []})
    with closing(Runner(folder)) as runner:
        runner("session", "import", "app", state, "--site", SITE).check()
        yield Row("a quick command", _contenders({}), rounds=9)
        with running_service(runner, "--session", "app", "--pool", 0) as service:
            env = service.env | {"RUNNER_APPROVER_TOKEN": service.approver_token}
            yield Row("the same, through a service", _contenders(env), rounds=9)


def _contenders(env):
    def run(*argv):
        subprocess.run(argv, env=os.environ | env, stdout=subprocess.DEVNULL, check=True)

    contenders = {"`python -c pass`": partial(run, sys.executable, "-c", "pass")}
    for name, arguments in COMMANDS.items():
        contenders[f"`runner {name}`"] = partial(run, RUNNER, *name.split(), *arguments)
    return contenders
