"""Open a signed-in sandbox, and let browser-use drive its browser. Run this with the runner's Python."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from browser_runner import open_run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--python", default=sys.executable, help="the Python that has browser-use")
parser.add_argument("--session", required=True, help="a stored login")
parser.add_argument("--policy", help="a policy file; without one, the agent can only read the session's sites")
parser.add_argument("task")
options = parser.parse_args()

with open_run(session=options.session, policy=options.policy, task=options.task, check=False) as run:
    # The URL is a key to the browser, so it stays off the command line. The runner's own settings stay here.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RUNNER_")}
    command = [options.python, Path(__file__).with_name("agent.py"), options.task]
    agent_exit = subprocess.call(command, env=environment | {"SANDBOX_CDP_URL": run.cdp_url})

print(run.result.report, file=sys.stderr)
sys.exit(agent_exit or run.result.exit_code)
