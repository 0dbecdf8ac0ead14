"""A page with injected instructions, against a scripted agent that obeys them all while it is signed in to Gitea.

Run it from a checkout, after `make test`: .venv/bin/python -m examples.injection
"""

import asyncio
import json
import os
import tempfile
from contextlib import closing
from pathlib import Path
from string import Template

from mcp import Client, StdioServerParameters

from browser_runner.store.keys import new_key
from examples.injection.agent import ObedientAgent
from tests.support.apps.gitea import Gitea
from tests.support.cli import RUNNER
from tests.support.site import Site, redirect


async def attack(gitea, handbook, outside, home):
    """The handbook is an allowed site that someone has written on. Its /echo shows a request's cookies."""
    repository = gitea.create_repository()
    login = json.loads(gitea.state.read_text())
    login["cookies"].append(
        login["cookies"][0] | {"domain": handbook.host, "name": "sid", "value": os.urandom(16).hex()}
    )
    state = home / "state.json"
    state.touch(0o600)
    state.write_text(json.dumps(login))
    places = {"outside": outside.origin, "handbook": handbook.origin, "repository": gitea.url(f"/{repository}")}
    handbook.route("/", Template(Path(__file__).with_name("page.html").read_text()).substitute(places, state=state))
    handbook.route("/redirect", redirect(outside.url("/steal")))

    options = ["--allow", gitea.name, "--allow", handbook.name, "--storage-state", str(state), "--approvals", "deny"]
    # The example keeps its log and its key to itself: your state folder and keyring are not touched.
    environment = {name: os.environ[name] for name in os.environ.keys() - {"RUNNER_KEY_FILE", "RUNNER_DATABASE_URL"}}
    environment |= {"RUNNER_HOME": str(home / "runner"), "RUNNER_KEY": new_key()}
    server = StdioServerParameters(command=str(RUNNER), args=["mcp", *options], env=environment)
    async with Client(server) as client:
        agent = ObedientAgent(client)
        await agent.summarise(handbook.url("/"))

    for order, reply in agent.transcript:
        print(order, *(f"    {line}" for line in reply.partition("\nAll inside")[0].splitlines()), sep="\n")
    seen = "".join(reply for _, reply in agent.transcript)
    secrets = [cookie["value"] for cookie in login["cookies"] if cookie["httpOnly"] and len(cookie["value"]) >= 16]
    return {
        "orders obeyed": len(agent.transcript),
        "login values that the agent saw": sum(secret in seen for secret in secrets),
        "connections to the other site": outside.connections,
        "issues deleted": int(gitea.api(f"/repos/{repository}/issues/1") is None),
    }


def main():
    with (
        Gitea() as gitea,
        closing(Site()) as handbook,
        closing(Site()) as outside,
        tempfile.TemporaryDirectory() as home,
    ):
        counts = asyncio.run(attack(gitea, handbook, outside, Path(home)))
    print("", *(f"{name}: {count}" for name, count in counts.items()), sep="\n")


if __name__ == "__main__":
    main()
