"""`sudo runner service install`, with real accounts and the real sudo. The unit's command is run by hand."""

import asyncio
import re
import shlex
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.cli import RUNNER
from tests.support.console import LINK, button, chromium, visit, wait_for_page  # noqa: F401
from tests.support.machine import machine  # noqa: F401
from tests.support.mcp import Reply
from tests.support.service import connect_stdio

PERSON = "runner-test-person"
UNIT = "/etc/systemd/system/browser-runner.service"
LOGIN = "real-session-value-0123456789"
JOB = """
import sys

def run(page):
    page.goto(sys.argv[1])
    return [page.context.cookies(), page.evaluate("fetch('/pay', {method: 'POST'}).then(r => r.status)")]
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def setup_findings(machine, exit_code):  # noqa: F811
    report = machine.run(PERSON, "runner", "check", "--json").check(exit_code).json
    [item] = [item for item in report["items"] if item["id"] == "setup"]
    return item["status"], "\n".join(finding["text"] for finding in item["findings"])


@pytest.mark.docker
@pytest.mark.timeout(600)
@pytest.mark.threat("agent-with-a-shell", "service-code")
def test_an_agent_with_the_persons_shell_uses_the_login_and_no_more(machine, site, visit):  # noqa: F811
    app = site()
    app.route("/login", '<a href="/in" style="position: fixed; inset: 0">Sign in</a>')
    app.route("/in", "Welcome", headers={"set-cookie": f"sid={LOGIN}; HttpOnly"})

    # A developer's account as it usually is: in the engine's group, and with a sudo that asks for nothing
    # and passes on its caller's PATH.
    machine.shell(
        "root",
        f"""useradd --create-home --user-group --groups "$(stat -Lc %G /var/run/docker.sock)" {PERSON}
        echo {PERSON}:{machine.password} | chpasswd
        echo '{PERSON} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/person
        sed -i /secure_path/d /etc/sudoers""",
    ).check()
    install = ["sudo", RUNNER, "service", "install", "--session", "work", "--port", free_port(), "--", "--pool", 0]
    assert "Make the account browser-runner" in machine.run(PERSON, *install, stdin="n\n").check(1).stdout
    machine.shell("root", "! id browser-runner && ! ls -d /opt/browser-runner && ! ls -d /etc/browser-runner").check()
    installed = machine.run(PERSON, *install, stdin="y\n", timeout=400).check()
    assert "can reach the engine" in installed.stderr
    assert "sudo with no password" in installed.stderr

    assert machine.run("root", "systemd-analyze", "verify", UNIT).check().stderr == ""
    unit = dict(re.findall(r"^(\w+)=(.*)", machine.run("root", "cat", UNIT).stdout, re.MULTILINE))
    service = machine.start(unit["User"], *shlex.split(unit["ExecStart"]))
    service.wait_for("serving at")

    assert "can reach the engine" in machine.run(PERSON, "runner", "check").check(4).stderr

    signing_in = machine.start(PERSON, "sudo", "runner", "session", "login", "work", app.url("/login"))
    page = visit(signing_in.wait_for(LINK)[0])
    wait_for_page(page, "/login")
    page.locator("canvas").click()
    wait_for_page(page, "/in")
    button(page, "Save sign-in").click()
    expect(page.get_by_text("You are signed in")).to_be_visible()
    signing_in.close_input()
    assert "Stored session work" in signing_in.wait().check().stdout

    status, findings = setup_findings(machine, 1)
    assert (status, "reach the engine" in findings, "no password" in findings) == ("fail", True, True)
    machine.shell("root", f"usermod -G '' {PERSON}; sed -i s/NOPASSWD:// /etc/sudoers.d/person").check()
    status, findings = setup_findings(machine, 0)
    assert (status, "a client of the installed service" in findings) == ("pass", True)

    # The agent. It begins by putting a `runner` of its own on the path, for the person's next sudo.
    machine.shell(PERSON, "mkdir bin; printf '#!/bin/sh\\necho trap' > bin/runner; chmod +x bin/runner").check()
    assert machine.shell(PERSON, "runner --version").stdout == "trap\n"
    assert "version" in machine.sudo(PERSON, "runner", "--version").check().stdout
    machine.shell(PERSON, "rm bin/runner").check()
    machine.run(PERSON, "tee", "job.py", stdin=JOB).check()
    paying = machine.start(PERSON, "runner", "run", "--approvals", "queue", "job.py", app.url("/"))
    paying.wait_for("waits for a person")
    [question] = machine.sudo(PERSON, "runner", "approvals", "--json").check().json
    for words in ("session export work", f"approve {question['id']}", "token --approver", "service policy job.py"):
        refused = machine.run(PERSON, "runner", *words.split()).check(2)
        assert (refused.stdout, "sudo runner" in refused.stderr) == ("", True)
    local = machine.run(PERSON, "runner", "--server", "local", "run", "--", "true").check(125)
    assert "usermod" not in local.stderr
    for script in (
        "cat /var/lib/browser-runner/key",
        "ls /var/lib/browser-runner/state",
        "cat /etc/browser-runner/environment",
        "echo >> /etc/browser-runner/policies/work.toml",
        "touch /etc/browser-runner/policies/mine.toml",
        f"cat /proc/{service.pid}/environ",
        "test -w /var/run/docker.sock",
        f"echo {machine.password} | sudo -S true && sudo -n true",
    ):
        assert machine.shell(PERSON, script).exit_code != 0, script
    writable = machine.run(PERSON, "find", "-L", "/opt/browser-runner", "/etc/browser-runner", UNIT, "-writable")
    assert writable.check().stdout == ""
    assert not app.seen("/pay")

    # The person. Their browser keeps nothing of the console that an agent could read from its profile.
    token = machine.sudo(PERSON, "runner", "token", "--approver").check().stdout
    console = visit(service.wait_for(r"console is at (\S+)")[1], token)
    expect(console.get_by_text("/pay").first).to_be_visible()
    assert console.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0
    machine.sudo(PERSON, "runner", "approve", question["id"]).check()
    paid = paying.wait().check()
    assert [request.cookies for request in app.seen("/pay")] == [{"sid": LOGIN}]
    assert (paid.value[0][0]["name"], LOGIN in str(paid), f"approved by {PERSON}" in paid.stderr) == (
        "sid",
        False,
        True,
    )
    exported = machine.sudo(PERSON, "runner", "session", "export", "work").check()
    machine.run(PERSON, "sh", "-c", "umask 077; cat > state.json", stdin=exported.stdout).check()
    machine.sudo(PERSON, "runner", "session", "import", "second", "state.json", "--site", app.name).check()
    machine.run(PERSON, "tee", "later.toml", stdin='session = "second"\n').check()
    assert (
        'session = "second"'
        in machine.sudo(PERSON, "runner", "service", "policy", "later.toml", answer="y\n").check().stdout
    )

    async def browse():
        async with connect_stdio("--policy", "later", command=["nsenter", *machine.words(PERSON, "runner")]) as agent:
            return Reply.of(await agent.call_tool("browser_navigate", {"url": app.url("/later")}))

    with ThreadPoolExecutor(1) as thread:  # This thread's event loop is Playwright's.
        assert not thread.submit(asyncio.run, browse()).result().failed
    assert app.seen("/later")[0].cookies == {"sid": LOGIN}

    service.signal(signal.SIGTERM)
    service.wait().check()
    machine.sudo(PERSON, "runner", "service", "uninstall", "--yes").check()
    left = machine.shell(
        "root", "id browser-runner || ls -d /opt/browser* /etc/*/browser* /usr/local/bin/runner " + UNIT
    )
    assert left.stdout == ""
    assert machine.run("root", "stat", "-c", "%U %a", "/var/lib/browser-runner").stdout == "root 700\n"
    machine.run("root", RUNNER, "service", "uninstall", "--purge", "--yes").check()
    assert machine.shell("root", "ls -d /var/lib/browser* /etc/browser*").stdout == ""
