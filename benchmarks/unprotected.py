"""The baseline: a job under a plain `docker run`, with the real login, an open network and no gate."""

import json
import subprocess

# The host's network reaches a server on loopback, and spares the baseline the cost of a bridge.
DOCKER_RUN = ["docker", "run", "--rm", "--interactive", "--network", "host", "--entrypoint", "python"]
# The same image, and so the same Chromium and Playwright, as a sandbox has. Nothing else of the sandbox is used.
LAUNCHER = """
import json, sys
from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path="/usr/lib/chromium/chromium-headless-shell", args=FLAGS)
    page = browser.new_page(storage_state=json.load(sys.stdin), ignore_https_errors=True)
    print(json.dumps(run(page)))
"""


def run_unprotected(image, job, state, *args, flags=(), options=()):
    """Call the `run(page)` of the source `job`, signed in with the file `state`, and return its value."""
    argv = [*DOCKER_RUN, *options, image, "-c", f"{job}\nFLAGS = {list(flags)}{LAUNCHER}", *args]
    return json.loads(subprocess.run(argv, input=state.read_bytes(), stdout=subprocess.PIPE, check=True).stdout)
