"""How `runner mcp` starts, replaces its sandbox, and ends."""

import asyncio
import json
import signal
import time
from types import SimpleNamespace

import pytest

from browser_runner.mcp.options import McpOptions
from browser_runner.run.spec import RunSpec
from browser_runner_proxy.policy.model import Policy
from tests.support.containers import assert_no_container, containers_of, engine
from tests.support.mcp import connect
from tests.support.site import Response
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

KILL_CHROMIUM = 'for p in /proc/[0-9]*; do grep -qa "^/usr/lib/chromium" $p/cmdline && kill -9 ${p#/proc/}; done'


def runs(events, action="run.start"):
    return [event for event in events if event["action"] == action]


@pytest.mark.threat("fresh-sandbox")
@pytest.mark.docker
async def test_a_fresh_sandbox_follows_a_close_or_a_crash_but_not_a_stop(site, state_file, runner):
    app = site()
    app.route("/", "<button onclick=\"fetch('/note', {method: 'POST'})\">Note</button>")
    app.route("/note", Response("ok", headers={"set-cookie": "sid=rotated-0123456789abcdef; HttpOnly; Path=/"}))
    policy = runner.job("").with_name("policy.toml")
    policy.write_text(f'allow = ["{app}"]\n[[rule]]\nmatch = "POST {app}/note"\ntier = "write"\nmax = 1\n')
    state = state_file(app, cookies={"sid": "original-0123456789abcdef"})
    async with connect("--policy", policy, "--state", state, "--approvals", "deny") as agent:
        await agent.call("navigate", url=app.url("/"))
        assert "SENT" in (await agent.click("Note")).notes
        await agent.call("close")
        assert_no_container(runs(agent.events)[0]["run_id"])

        await agent.call("navigate", url=app.url("/"))
        assert "allows only 1" in (await agent.click("Note")).notes
        assert len(app.seen("/note")) == 1
        assert app.seen("/")[-1].cookies["sid"] == "rotated-0123456789abcdef"

        waiting = asyncio.create_task(agent.attempt("wait_for", time=30))
        (container,) = containers_of(runs(agent.events)[1]["run_id"])
        engine().api.exec_start(engine().api.exec_create(container["Id"], ["sh", "-c", KILL_CHROMIUM]), detach=True)
        crashed = await waiting
        assert crashed.failed
        assert "The browser failed" in crashed.notes
        assert "Note" in (await agent.call("navigate", url=app.url("/"))).page

        runner("stop", "--all", "--wait", 100).check()
        for tool in ("snapshot", "close", "snapshot"):
            assert "A person stopped this browser" in (await agent.attempt(tool)).notes
    assert [event["outcome"] for event in runs(agent.events, "run.end")] == ["ok", "error", "stopped"]


async def test_the_time_limit_counts_only_idle_time(site):
    app = site()
    app.route("/", lambda request: time.sleep(2) or "At last")
    async with connect("--allow", app, "--timeout", "1.5") as agent:
        assert "At last" in (await agent.call("navigate", url=app.url("/"))).page
        # The last event: a first sandbox may have closed already while this client was slow to call.
        [ended] = wait_until(lambda: runs(agent.events[-1:], "run.end"))
        assert_no_container(ended["run_id"])
        fresh = await agent.call("snapshot")
    assert "closed after 1.5 s without a call" in fresh.notes
    assert "about:blank" in fresh.page


@pytest.mark.docker
async def test_tools_are_listed_without_docker(tmp_path):
    async with connect(env={"DOCKER_HOST": f"unix://{tmp_path}/no-engine"}) as agent:
        assert "browser_click" in [tool.name for tool in (await agent.client.list_tools()).tools]
        reply = await agent.attempt("snapshot")
    assert reply.failed
    assert "Docker" in reply.page


async def test_a_server_with_no_login_says_so_and_works_once_there_is_one(site, state_file, runner):
    app = site()
    app.route("/", lambda request: f"Signed in: {'sid' in request.cookies}")
    async with connect("--session", "work") as agent:
        hints = {tool.name: tool.annotations for tool in (await agent.client.list_tools()).tools}
        reply = await agent.attempt("navigate", url=app.url("/"))
        assert reply.failed and "A person must sign in" in reply.notes and "runner session" in reply.notes
        state = state_file(app, cookies={"sid": "real-session-0123456789abcdef"})
        runner("session", "import", "work", state, "--site", app).check()
        assert "Signed in: True" in (await agent.call("navigate", url=app.url("/"))).page
    changing = {name.removeprefix("browser_") for name, hint in hints.items() if not hint.read_only_hint}
    assert {"close", "resize", "ask_person", "click", "tabs"} <= changing and not {"snapshot", "read_page"} & changing


def test_sigterm_ends_the_run_cleanly_in_the_middle_of_a_call(runner, site, tmp_path):
    app, audit = site(), tmp_path / "audit"
    app.route("/", lambda request: Response(iter([b"<script>for (;;);</script>"])))
    server = runner.start("mcp", "--allow", app, "--audit", audit)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    call = {"name": "browser_navigate", "arguments": {"url": app.url("/")}}
    for message in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": call},
    ):
        server.send(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    server.wait_for(lambda: app.requests)
    server.signal(signal.SIGTERM)
    server.wait_for(lambda: not server.running)
    assert "Traceback" not in server.wait().check().stderr
    end = json.loads(audit.read_text().splitlines()[-1])
    assert (end["action"], end["outcome"]) == ("run.end", "ok")
    assert not containers_of(end["run_id"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--user-data-dir=/profile"], "a profile would put real logins in the sandbox"),
        (["--allowed-origins", "https://app.test/path"], "--allowed-origins: "),
        (["--viewport-size", "large"], "such as 1280x720"),
        (["--caps", "vision,pdf"], "only vision is taken"),
        (["--save-job", "tools.toml"], "it exists, and is not a saved job"),
        (["--state", "-"], "stdin carries the client's messages"),
        (["--confirm", "actions", "--approvals", "deny"], "Remove one of them"),
        (["--policy", "tools.toml"], 'Did you mean "browser_evaluate"?'),
    ],
)
def test_a_bad_option_is_exit_2_before_anything_is_served(runner, tmp_path, options, message):
    (tmp_path / "tools.toml").write_text('tools = ["browser_evalute"]')
    result = runner("mcp", *options).check(2)
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("granted", "confirm", "asks"), [(True, None, True), (True, "none", False), (False, None, False)]
)
def test_a_granted_login_confirms_actions_by_default(granted, confirm, asks):
    plan = SimpleNamespace(granted=granted, approvals="ask", policy=Policy(), spec=RunSpec())
    options = McpOptions.of(plan, confirm=confirm)
    assert options.confirms(plan) == asks
    assert [tool.read_only for tool in options.tools if tool.name == "browser_wait_for"] == [not asks]
