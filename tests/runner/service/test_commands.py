"""Every command, and the Python API, as a client of the service."""

import asyncio
import json
import re
import signal

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from browser_runner import InputError, Job, RunFailed, open_run, run_job
from browser_runner.cli.params import as_words, read_params
from browser_runner.cli.served import check_params
from browser_runner.client.commands import SERVED
from tests.support.containers import assert_no_container
from tests.support.mcp import Reply, ref_in
from tests.support.service import connect_stdio
from tests.support.state import storage_state, write_state
from tests.support.waiting import wait_until
from tests.test_docs import commands

COMMANDS = {name.removeprefix("runner "): command for name, command in commands()}
LEAVES = {name: command for name, command in COMMANDS.items() if not isinstance(command, click.Group)}
ASKS = """
def run(page):
    page.goto({!r})
    return page.evaluate("fetch('/asked', {{method: 'POST'}}).then(r => r.status)")
"""


@pytest.fixture
def client(service, tmp_path):
    return service.env | {"RUNNER_HOME": tmp_path / "client"}


@pytest.fixture
def approver(service):
    return {"RUNNER_SERVER": service.url, "RUNNER_APPROVER_TOKEN": service.approver_token}


@pytest.mark.threat("ignored-server")
def test_no_command_ignores_the_server(monkeypatch, capsys):
    """Each one's own code is replaced by a tripwire, as is a command that nobody has listed."""
    from browser_runner.cli import remote
    from browser_runner.cli.routing import routed

    monkeypatch.setenv("RUNNER_SERVER", "")
    monkeypatch.setattr(remote, "_forward", lambda *_, **more: 0)
    monkeypatch.setattr(remote, "_bridge_mcp", lambda *_: 0)
    ran_here = set()
    for name in [*LEAVES, "brand-new"]:
        command = click.Command(name, callback=lambda name=name, **_: ran_here.add(name))
        command.params.append(click.Option(["--forget"], is_flag=True))
        words = ["--server", "http://service.test"]
        try:
            outcome = routed(name, command, words).main(words, standalone_mode=False)
        except InputError as error:
            assert "http://service.test" in str(error)
            assert "The operator" in str(error)
        else:
            assert outcome == 0 or name in ran_here
    uses_no_state = {"key", "image name", "browse skill"}
    assert {name for name in ran_here - uses_no_state if not name.startswith("browse")} == {"run", "serve", "token"}


@pytest.mark.threat("server-files")
@pytest.mark.parametrize("name", SERVED)
def test_no_parameter_of_a_served_command_names_a_file(name):
    known = {param.name: param for param in LEAVES[name].params}
    for key, param in known.items():
        assert not (key in SERVED[name].text and (isinstance(param.type, click.File | click.Path))), key
        value = ["/etc/passwd"] if param.multiple or param.nargs != 1 else "/etc/passwd"
        if key not in SERVED[name].text and param.type.name in ("text", "filename", "Path", "path"):
            with pytest.raises(InputError, match="does not take"):
                check_params(name, LEAVES[name], {key: value})
    check_params(name, LEAVES[name], {})


@pytest.mark.threat("server-files")
def test_text_cannot_be_moved_into_the_place_of_a_file():
    command = LEAVES["session import"]
    check_params("session import", command, {"name": "app", "file": "-"})
    for params in ({"name": ["app", "/etc/passwd"]}, {"file": "-"}, {"name": "a", "file": "-", "ttl": True}):
        with pytest.raises(InputError):
            check_params("session import", command, params)


@pytest.mark.parametrize("command", [["run"], ["session", "list"]])
def test_help_needs_no_server(runner, command):
    assert "--server URL" in runner(*command, "-h", env={"RUNNER_SERVER": "http://service.test"}).check().stdout


words = st.text(max_size=6) | st.sampled_from(["--", "-", "--json", "--policy=/etc/passwd", "-H"])


@given(words, words, words, st.lists(words, min_size=1, max_size=3))
def test_parameters_survive_the_trip_whatever_they_look_like(method, url, data, headers):
    params = {"method": method, "url": url, "data": data, "headers": headers, "as_json": True}
    command = LEAVES["policy explain"]
    assert read_params(command, as_words(command, params)) == (params, [])


@pytest.mark.container
@pytest.mark.threat("other-clients-run", "client-approves")
def test_a_client_has_its_own_runs_and_the_approver_has_all(service, world, runner, client, approver, tmp_path):
    other = service.env | {"RUNNER_HOME": tmp_path / "other"}
    job = runner.job(ASKS.format(world.app.url("/")))
    process = runner.start("run", "--session", "app", "--approvals", "queue", job, env=client)
    process.wait_for("waits for a person")
    run_id = process.run_id
    [question] = runner("approvals", "--json", env=approver).check().json

    assert [run["run_id"] for run in runner("ps", "--json", env=client).json] == [run_id]
    assert runner("ps", "--all", "--json", env=other).json == []
    stopped = runner("stop", "--all", env=other)
    assert (stopped.stdout, "only the runs that it has started" in stopped.stderr) == ("No run is live.\n", True)
    assert "cannot be written" in runner("ps", env=service.env | {"RUNNER_HOME": job / "home"}).check(2).stderr
    for command in (["stop"], ["audit", "show"], ["policy", "learn"]):
        assert not runner(*command, run_id, env=other).check(2).stdout
    for command in (["approvals"], ["approve", question["id"]]):
        assert "/console/" in runner(*command, env=client).check(2).stderr
        request = {"command": command[0], "params": {"question_ids": command[1:]}}
        assert service.client.post("/v1/commands", json=request).status_code == 403
    assert service.approver.post("/v1/commands", json={"command": "session export"}).status_code == 403
    status, log = runner("status", "--json", env=client).check(), runner("audit", "show", "--json", env=client).check()
    assert [run["run_id"] for run in status.json["runs"]] == [run_id]
    assert str(service.folder) not in status.stdout
    assert question["id"] not in status.stdout + log.stdout
    assert process.running
    assert not world.app.seen("/asked")

    runner("approve", question["id"], env=approver).check()
    assert "approved by approver (" in process.wait().check().stderr
    assert len(world.app.seen("/asked")) == 1
    for command in (["audit", "show", run_id], ["audit", "verify", run_id], ["policy", "learn", run_id]):
        assert runner(*command, env=client).check().stdout == runner(*command, env=service.home).stdout


@pytest.mark.container
def test_files_are_read_by_the_client_and_policies_named(service, world, runner, client, approver, tmp_path):
    write_state(tmp_path / "state.json", storage_state(world.app, {"sid": world.login}))
    store = ["session", "import", "more", "state.json", "--site", world.app]
    assert "RUNNER_APPROVER_TOKEN" in runner(*store, env=client).check(2).stderr
    assert "Stored session more" in runner(*store, env=approver).check().stdout
    assert "more" in [session["name"] for session in service.approver.get("/v1/sessions").json()]
    runner("--server", service.url, "session", "revoke", "more", env=approver | {"RUNNER_SERVER": None}).check()
    assert "more" not in service.approver.get("/v1/sessions").text

    explain = ["policy", "explain", "POST", world.app.url("/comments"), "--json", "--policy"]
    answer = runner(*explain, "work", env=client).check()
    assert (answer.json["decision"], str(service.folder) in answer.stdout) == ("allowed", False)
    assert "Name one of" in runner(*explain, service.folder / "work.toml", env=client).check(2).stderr

    assert runner("token", env=client).check().stdout.strip() == service.token
    assert not runner("token", "--approver", env=client).check(2).stdout


@pytest.mark.container
def test_the_python_api_is_a_client(service, world, monkeypatch, tmp_path):
    for name, value in (service.env | {"DOCKER_HOST": "unix:///no-engine"}).items():
        monkeypatch.setenv(name, value)
    job = Job.from_source("def run(page):\n    print('hi')\n    open('out/a.txt', 'w').write('a')\n    return 7")
    seen = []
    result = run_job(job, policy="plain", on_event=seen.append)
    assert (result.value, result.stdout, [file.read_text() for file in result.files]) == (7, "hi\n", ["a"])
    assert seen == result.events
    assert seen[-1]["outcome"] == "ok"

    (tmp_path / "out/a.txt").mkdir(parents=True)
    with pytest.raises(RunFailed, match=r"incomplete in (?s:.*)out/a.txt was not copied") as failed:
        run_job(job, policy="plain", out=tmp_path / "out", result=tmp_path / "result.json")
    written = json.loads((tmp_path / "result.json").read_text())
    assert (failed.value.exit_code, written["outcome"], written["problems"][0]["outcome"]) == (5, *["incomplete"] * 2)

    with pytest.raises(ZeroDivisionError) as error, open_run(policy="plain") as run:
        assert re.match(f"ws.*/{run.run_id}/cdp/", run.cdp_url)
        raise ZeroDivisionError
    assert f"run {run.run_id}: failed" in error.value.__notes__[0]
    for options in ({"write": ["POST a.test/x"]}, {"approver": lambda question: True}):
        with pytest.raises(InputError, match=f"^{next(iter(options))}.*{service.url}"):
            run_job(job, policy="plain", **options)


@pytest.mark.anyio
@pytest.mark.container
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_runner_mcp_is_a_bridge_and_follows_a_change_of_policy(service, world, client, mode):
    policy, path = service.folder / "plain.toml", f"/bridged-{mode}"
    before = policy.read_text()

    def live():
        return [run["run_id"] for run in service.approver.get("/v1/runs").json()]

    async with connect_stdio("--policy", "plain", "--approvals", "deny", mode=mode, env=client) as agent:

        async def navigate():
            return Reply.of(await agent.call_tool("browser_navigate", {"url": world.wiki.url(path)}))

        await navigate()
        assert not world.wiki.seen(path)
        try:
            policy.write_text(f'allow = ["{world.wiki}"]\n')
            assert "changed the policy" in (await navigate()).notes
            assert not (await navigate()).failed
        finally:
            policy.write_text(before)
        assert len(world.wiki.seen(path)) == 1
        [run_id] = live()
    await asyncio.to_thread(wait_until, lambda: not live())
    assert_no_container(run_id)


@pytest.mark.container
def test_runner_browse_has_files_both_ways_and_waits_for_a_sign_in(service, world, runner, client, tmp_path):
    form = (
        '<input type=file onchange="this.files[0].text().then(text => fetch(`/got-${text}`))"><a href=/report>Get</a>'
    )
    world.app.route("/files", form)
    world.app.route("/report", "figures", headers={"content-disposition": "attachment; filename=report.txt"})
    (tmp_path / "note.txt").write_text("hello")
    (service.folder / "plain.toml").write_text(f'session = "later"\nallow = ["{world.app}"]\n')

    def browse(*words):
        return runner("browse", *words, env=client | {"DOCKER_HOST": "unix:///no-engine"})

    try:
        assert "--write does not go with the service" in browse("open", "--write", "POST a.test/x").check(2).stderr
        options = ["--policy", "plain", "--in", "note.txt", "--out", "saved", "--audit", "browse.jsonl"]
        assert "Only its operator" in browse("open", world.app.url("/files"), *options).check(4).stdout
        world.sign_in(service, "later").raise_for_status()
        page = browse("goto", world.app.url("/files")).check().stdout
        assert world.app.seen("/files")[0].cookies == {"sid": world.login}
        assert runner("browse", "list").stdout == "No browser is open.\n"

        saved = browse("click", ref_in(page, 'link "Get"')).check().stdout
        assert (str(tmp_path / "saved") in saved, str(service.folder) in saved) == (True, False)
        assert (tmp_path / "saved/report.txt").read_text() == "figures"
        browse("click", ref_in(page, 'button "Choose File"')).check()
        browse("upload", "note.txt").check()
        wait_until(lambda: world.app.seen("/got-hello"))
    finally:
        browse("close").check()
        (service.folder / "plain.toml").write_text(f'allow = ["{world.app}"]\n')
        service.approver.delete("/v1/sessions/later")
    assert runner("audit", "verify", "browse.jsonl", env=client).check().stdout.startswith("intact: 1 log")


@pytest.mark.container
@pytest.mark.threat("service-crash")
def test_a_browser_does_not_outlive_a_killed_runner_mcp(service, runner, client):
    process = runner.start("mcp", "--policy", "plain", "--audit", "mcp.jsonl", env=client)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    process.send(f"not JSON\n{json.dumps({'jsonrpc': '2.0', 'id': 1, 'method': 'initialize', 'params': hello})}\n")
    process.wait_for("(?s)-32700.*serverInfo")
    run_id = process.run_id
    process.signal(signal.SIGKILL)
    service.result(run_id)
    assert_no_container(run_id)
