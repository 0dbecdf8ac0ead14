"""compose.yaml under real Docker Compose, started by the script that `make stack` runs."""

import json
import re
import secrets
import socket
import stat
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.support.apps.base import free_port, installed
from tests.support.cli import Runner
from tests.support.containers import engine
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.docker, pytest.mark.timeout(400)]

ROOT = Path(__file__).parents[2]

# A network that publishes a port cannot be internal, so here it is given no way out and no name server.
NO_WAY_OUT = """
services:
  runner: {dns: [127.0.0.1]}
networks:
  outside:
    driver_opts: {com.docker.network.bridge.enable_ip_masquerade: "false"}
"""

CONNECTS = """
import json, socket, sys
def connects(host, port):
    try:
        socket.create_connection((host, int(port)), 2).close()
    except OSError:
        return False
    return True
print(json.dumps([connects(*address.split(":")) for address in sys.argv[1:]]))
"""


class Stack:
    """A project of its own, in a folder of its own, so that the checkout's stack and secrets are not touched."""

    def __init__(self, folder):
        installed("shop/.installed")
        assert engine().api.images("browser-runner-service"), "the service's image is missing: run `make test-setup`"
        self.folder, self.project, self.port = folder, f"runner-test-{secrets.token_hex(4)}", free_port()
        for name in ("compose.yaml", "examples", "scripts", "tests", ".cache"):
            (folder / name).symlink_to(ROOT / name)
        (folder / "compose.override.yaml").write_text(NO_WAY_OUT)
        (folder / ".env").write_text(f"COMPOSE_PROJECT_NAME={self.project}\nCONSOLE_PORT={self.port}")
        self.compose = Runner(folder, command=ROOT / "scripts/compose")
        self.label = {"label": f"com.docker.compose.project={self.project}"}

    def up(self):
        with closing(Runner(self.folder, command=ROOT / "examples/compose/up")) as up:
            return up(timeout=300).check()

    def start_agent(self, *args):
        # `Runner` would take a first argument `run` for the runner's own.
        return self.compose.start("--progress=quiet", "run", "--rm", "-T", *args)

    def inspect(self, service):
        labels = [self.label["label"], f"com.docker.compose.service={service}"]
        found = wait_until(lambda: engine().api.containers(filters={"label": labels}))
        return engine().api.inspect_container(found[0]["Id"])

    def address(self, service, network):
        return self.inspect(service)["NetworkSettings"]["Networks"][f"{self.project}_{network}"]["IPAddress"]

    def shop_log(self):
        return engine().api.logs(self.inspect("shop")["Id"]).decode()

    def sandboxes(self):
        """Their owner's mark names the service's process namespace."""
        space = engine().containers.get(self.inspect("runner")["Id"]).exec_run("readlink /proc/self/ns/pid").output
        return lambda: [
            one
            for one in engine().api.containers(all=True, filters={"label": "browser-runner.owner"})
            if space.decode().strip() in one["Labels"]["browser-runner.owner"]
        ]

    def down(self):
        self.compose("--profile", "agent", "down", "--volumes", "--remove-orphans").check()

    def close(self):
        self.compose.close()
        self.down()


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with closing(Stack(tmp_path_factory.mktemp("stack"))) as stack:
        stack.first_run = stack.up()
        yield stack


def test_the_agent_finishes_a_signed_in_job(stack):
    assert stack.first_run.value == {"Corner Bakery": "Packed", "Harbour Books": "Packed", "Hill Farm": "Packed"}
    assert '"POST /admin/shop/order/ HTTP/1.1" 302' in stack.shop_log()
    assert f"http://127.0.0.1:{stack.port}/console/" in stack.first_run.stderr


@pytest.mark.threat("compose-takeover")
def test_the_service_is_confined_and_published_on_loopback_only(stack):
    service = stack.inspect("runner")
    assert service["Config"]["User"] == "10001:10001"
    assert service["HostConfig"]["ReadonlyRootfs"]
    assert service["HostConfig"]["CapDrop"] == ["ALL"]
    assert service["NetworkSettings"]["Ports"] == {"8420/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(stack.port)}]}
    assert not stack.inspect("shop")["HostConfig"]["PortBindings"]

    assert stat.S_IMODE((stack.folder / ".secrets").stat().st_mode) == 0o700
    seen = json.dumps(service) + engine().api.logs(service["Id"]).decode() + str(stack.first_run)
    assert [file.name for file in (stack.folder / ".secrets").iterdir() if file.read_text() in seen] == []


@pytest.mark.threat("compose-bypass")
def test_the_agent_reaches_the_service_and_neither_the_shop_nor_the_host(stack):
    shop = f"{stack.address('shop', 'sites')}:8000"
    agent = stack.start_agent("--entrypoint=python", "agent", "-c", CONNECTS, "runner:8420", shop)
    assert agent.wait().value == [True, False]
    assert stack.compose("exec", "-T", "runner", "python", "-c", CONNECTS, shop).value == [True]

    for name in ("agents", "sites"):
        network = engine().api.inspect_network(f"{stack.project}_{name}")
        assert network["Internal"]
        first_address = re.sub(r"0/\d+$", "1", network["IPAM"]["Config"][0]["Subnet"])
        with pytest.raises(OSError, match="Cannot assign"):
            socket.create_server((first_address, 0))


@pytest.mark.threat("compose-bypass")
def test_the_agent_holds_only_the_client_token_so_a_person_must_approve(stack):
    token = stack.compose("exec", "-T", "runner", "runner", "token", "--approver").check().stdout.strip()
    agent = stack.start_agent("agent", "run", "--approvals=queue", "delete.py")
    with httpx.Client(base_url=f"http://127.0.0.1:{stack.port}", trust_env=False, timeout=60) as service:
        person = {"authorization": f"Bearer {token}"}
        assert service.get("/console/").status_code == 200
        agent.wait_for("waits for a person", timeout=120)
        [question] = wait_until(lambda: service.get("/v1/approvals", headers=person).json())

        container = stack.inspect("agent")
        assert {mount["Destination"] for mount in container["Mounts"]} == {"/agent", "/run/secrets/client-token"}
        assert {line.partition("=")[0] for line in container["Config"]["Env"] if line.startswith("RUNNER_")} == {
            "RUNNER_HOME",
            "RUNNER_SERVER",
            "RUNNER_TOKEN_FILE",
        }
        approve = f"/v1/approvals/{question['id']}/approve"
        client = {"authorization": f"Bearer {(stack.folder / '.secrets/client-token').read_text()}"}
        assert service.post(approve, headers=client).status_code == 403
        assert "POST /admin/shop/order/1/delete/" not in stack.shop_log()

        service.post(approve, headers=person).raise_for_status()
    assert "deleted successfully" in agent.wait().check().value[0]


def test_the_state_outlasts_the_container_and_down_leaves_nothing(stack):
    sandboxes = stack.sandboxes()
    wait_until(sandboxes)
    stack.compose("down").check()
    wait_until(lambda: not sandboxes())

    verify = stack.compose("--progress=quiet", "run", "--rm", "-T", "runner", "audit", "verify")
    assert verify.check().stdout.startswith("intact")

    stack.down()
    assert engine().api.containers(all=True, filters=stack.label) == []
    assert engine().api.networks(filters=stack.label) == []
    assert not engine().api.volumes(filters=stack.label)["Volumes"]
