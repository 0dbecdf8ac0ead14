"""Workers are copies of one process."""

import subprocess
import sys

FORKS = """
import os
import browser_runner.service.worker.fork_server
from browser_runner_proxy.transport.authority import Authority

for _ in range(3):
    if os.fork() == 0:
        print(Authority().spki, flush=True)
        os._exit(0)
    os.wait()
"""


def test_each_worker_makes_a_key_of_its_own():
    keys = subprocess.check_output([sys.executable, "-c", FORKS], text=True).split()
    assert len(set(keys)) == 3
