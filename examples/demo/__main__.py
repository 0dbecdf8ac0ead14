"""`make demo`: start Django's admin, sign in, run job.py in a sandbox, and show what happened."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from rich.console import Console

from tests.support.apps.django import DjangoAdmin
from tests.support.cli import RUNNER
from tests.support.site import Site

JOB = os.path.relpath(Path(__file__).with_name("job.py"))
POLICY = os.path.relpath(Path(__file__).with_name("policy.toml"))
WRITE_REFUSED = 3

console = Console(highlight=False, markup=False, soft_wrap=True)


def step(title):
    console.print(f"\n{title}", style="bold")


def runner(*args, expect=0):
    argv = [os.path.relpath(RUNNER), *map(str, args)]
    console.print(f"$ {shlex.join(argv)}", style="cyan")
    if (code := subprocess.call([RUNNER, *argv[1:]], stdin=subprocess.DEVNULL)) != expect:
        sys.exit(f"The demo expected exit code {expect}, and got {code}.")


def use_own_state(folder):
    """The demo keeps its log and its key to itself: your state folder and keyring are not touched."""
    os.environ.pop("RUNNER_KEY_FILE", None)
    os.environ.pop("RUNNER_DATABASE_URL", None)
    os.environ["RUNNER_HOME"] = str(folder / "runner-home")
    os.environ["RUNNER_KEY"] = subprocess.run([RUNNER, "key"], capture_output=True, text=True).stdout.strip()


def main():
    step("1. Start a shop (Django's admin) on this machine, and sign in")
    with DjangoAdmin() as shop, closing(Site("elsewhere.localhost")) as elsewhere:
        use_own_state(shop.folder)
        cookies = {cookie["name"]: cookie["value"] for cookie in json.loads(shop.state.read_text())["cookies"]}
        console.print(f"{shop.origin} gave {shop.username} the login cookie {cookies['sessionid']}")

        step("2. Run a job with that login, allowed to read that one site")
        options = [*shop.options, "--policy", POLICY, "--approvals", "deny", "--out", "demo-out"]
        runner("run", *options, JOB, shop.origin, elsewhere.origin, expect=WRITE_REFUSED)

        step("3. Read the audit trail")
        runner("audit", "show")
        runner("audit", "verify")

        step("4. Ask the servers")
        console.print(f"Orders left in the shop: {len(shop.sql('select id from shop_order'))} of 3")
        console.print(f"Connections to the other site: {elsewhere.connections}")
        console.print("Screenshots:", *sorted(Path("demo-out").glob("*.png")))


if __name__ == "__main__":
    main()
