"""Runs through the HTTP API."""

import json
import os
import signal

import pytest
from playwright.sync_api import sync_playwright
from websockets import InvalidStatus
from websockets.sync.client import connect

from tests.support.containers import assert_no_container, containers_of
from tests.support.service import FOLLOW, about
from tests.support.stores import on_disk
from tests.support.waiting import wait_until

pytestmark = pytest.mark.container

STATUSES = """
import os, sys, urllib.error, urllib.request

def run(page):
    page.goto(sys.argv[1])
    found = {"cookie": page.context.cookies()[0]["value"], "key": os.environ.get("WIKI_KEY"), "env": dict(os.environ)}
    return found | {"statuses": [page.goto(url).status for url in sys.argv[2:]]}
"""


@pytest.mark.threat("service-disk")
def test_a_run_is_signed_in_and_holds_no_secret_and_can_be_narrowed(service, world):
    urls = [world.app.url("/first"), world.wiki.url("/whole"), world.outside.url("/")]
    whole = service.run(STATUSES, policy="work", args=urls, approvals="deny", env={"GIVEN": "given-0123456789"})
    assert whole.value["statuses"] == [200, 403]
    assert world.app.seen("/first")[0].cookies == {"sid": world.login}
    assert whole.value["key"]
    for secret in (world.login, world.api_key, service.token, service.approver_token, str(service.folder)):
        assert secret not in json.dumps(whole)
    kept = on_disk(service.folder / "runner-home") + service.process.stderr.encode()
    given = [whole.value["env"]["GIVEN"], whole.value["cookie"], whole.value["key"], whole[0]["key"]]
    for secret in (*given, world.login, world.api_key, service.token, service.approver_token):
        assert secret.encode() not in kept
    assert [event["action"] for event in (whole.audit[0], whole.audit[-1])] == ["run.start", "run.end"]

    urls[1] = world.wiki.url("/narrowed")
    narrowed = service.run(STATUSES, policy="work", args=urls, approvals="deny", allow=[world.app.name])
    assert (narrowed.value["statuses"], narrowed.value["key"]) == ([403, 403], None)
    assert not world.wiki.seen("/narrowed")
    assert world.outside.connections == 0

    assert service.client.get(about(whole[0])).json()["value"] == whole.value
    assert service.metric('runner_gate_requests_total{decision="denied"}') >= 3
    for events in (whole, narrowed):
        assert_no_container(events.end["run_id"])


@pytest.mark.threat("client-approves")
def test_only_the_approver_sees_and_answers_a_question(service, world):
    job = """
        import sys
        def run(page):
            page.goto(sys.argv[1])
            post = "path => fetch(path, {method: 'POST', body: new URLSearchParams({n: 7})}).then(r => r.status)"
            return [page.evaluate(post, path) for path in ("/comments", "/yes", "/no")]
    """
    run = service.start(job, policy="work", args=[world.app.url("/")], task="Say hello")
    for path, answer in (("/yes", "approve"), ("/no", "deny")):
        [question] = wait_until(lambda: service.approver.get("/v1/approvals").json())
        assert (question["url"], question["fields"]) == (world.app.url(path), {"n": "7"})
        assert question["task"] == "Tidy up (the client says: Say hello)"
        with service.client.stream("GET", about(run, "/events")) as events:
            events.raise_for_status()
            for line in events.iter_lines():
                assert question["id"] not in line
                if '"waiting"' in line:
                    break
        assert question["id"] not in service.client.get(about(run, "/audit")).raise_for_status().text
        url = f"/v1/approvals/{question['id']}/{answer}"
        assert service.client.post(url).status_code == 403
        assert not world.app.seen(path)
        assert [service.approver.post(url).status_code for _ in range(2)] == [200, 409]
    result = service.result(run["run_id"])
    assert (result["value"], result["exit_code"]) == ([200, 200, 403], 3)
    assert (len(world.app.seen("/yes")), len(world.app.seen("/no"))) == (1, 0)


def test_playwright_drives_a_run_over_cdp(service, world):
    state = service.start(policy="work", approvals="deny")
    with pytest.raises(InvalidStatus):
        connect(state["cdp_url"][:-1])
    with sync_playwright() as playwright:
        page = playwright.chromium.connect_over_cdp(state["cdp_url"]).contexts[0].pages[0]
        assert page.goto(world.app.url("/by-cdp")).status == 200
        assert page.goto(world.outside.url("/")).status == 403
        assert page.context.cookies()[0]["value"] != world.login
        assert len(page.evaluate("'é'.repeat(3e6)")) == 3_000_000
    assert world.app.seen("/by-cdp")[0].cookies == {"sid": world.login}
    assert world.outside.connections == 0
    assert service.client.post(about(state, "/finish")).json()["outcome"] == "ok"


@pytest.mark.threat("server-files", "service-disk")
def test_files_go_in_and_come_out(service):
    script = "cp in/data/a.html out/ && ln -s /etc/passwd out/link && cp /bin/true out/tool"
    request = json.dumps({"policy": "plain", "command": ["sh", "-c", script], "files": True, "approvals": "deny"})
    run = service.client.post("/v1/runs", data={"run": request}, files={"in": ("data/a.html", b"<script>")}).json()
    assert service.result(run["run_id"])["files"] == ["a.html"]
    file = service.client.get(about(run, "/files/a.html"))
    assert (file.content, file.headers["content-type"]) == (b"<script>", "application/octet-stream")
    kept = service.folder / "runner-home" / "run-outputs" / run["run_id"]
    assert {path.stat().st_mode & 0o077 for path in (kept, *kept.rglob("*"))} == {0}
    (service.folder / "runner-home" / "private").write_text("private")
    for name in ("link", "tool", "%2e%2e/" * 3 + "private", f"/{service.folder}/work.toml", "a%00", "x" * 300):
        assert service.client.get(about(run, f"/files/{name}")).status_code == 404, name
    wait_until(lambda: not list(service.folder.glob("runner-home/run-inputs/*")))
    assert service.client.delete(about(run, "/files")).status_code == 204
    assert service.client.get(about(run, "/files/a.html")).status_code == 404
    assert not kept.exists()


@pytest.mark.threat("noisy-run")
def test_a_dead_worker_or_a_client_that_leaves_ends_only_its_own_run(service):
    doomed = service.start(policy="plain")["run_id"]
    with service.client.stream("POST", "/v1/runs", json={"policy": "plain"}, headers=FOLLOW) as response:
        lines = response.iter_lines()
        followed = json.loads(next(lines))["run_id"]
        [pid] = [run["pid"] for run in service.approver.get("/v1/runs").json() if run["run_id"] == doomed]
        os.kill(pid, signal.SIGKILL)
        result = service.result(doomed)
        assert (result["outcome"], result["exit_code"]) == ("error", 125)
        assert "process for this run died" in service.approver.get(f"/v1/runs/{doomed}/events").text
        assert_no_container(doomed)
        assert service.client.get(response.headers["location"]).json()["live"]
        assert containers_of(followed)
    assert "its client went away" in service.result(followed)["problem"]
    assert_no_container(followed)
