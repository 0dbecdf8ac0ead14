"""Who gets into the console."""

import re
from importlib.resources import files
from ipaddress import ip_address
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets import InvalidStatus
from websockets.sync.client import connect

from browser_runner.approvals import queue
from browser_runner.console import api
from browser_runner.console.passes import Passes
from browser_runner.console.sign_in_form import SignInForm, suggest
from browser_runner.run.own_ports import is_ours
from browser_runner.sessions.vault import Vault
from browser_runner.web.tokens import Role, find_token
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login
from tests.support.waiting import wait_until


def unlocked(office, link=None):
    given = {"ticket": link.partition("#")[2]} if link else {"token": office.token}
    return {"authorization": "Bearer " + office.http.post("api/unlock", json=given).json()["pass"]}


def routes(run_id, question_id):
    values = {"seq": 0, "run_id": run_id, "question_id": question_id, "answer": "approve", "name": "work"}
    found = [route for route in api.router.routes if hasattr(route, "methods") and "unlock" not in route.path]
    assert len(found) >= 8
    return [(*route.methods, route.path.format(**values).removeprefix("/console/")) for route in found]


@pytest.mark.threat("console-access")
def test_every_route_needs_a_pass_that_only_the_approver_gets(office):
    run_id, _, stop_requested = office.start_run()
    answer = office.ask(run_id)
    [question] = wait_until(lambda: queue.waiting(office.store))
    client_token = find_token(office.store, Role.CLIENT)

    for wrong in (client_token, ""):
        assert office.http.post("api/unlock", json={"token": wrong}).status_code == 401
    for method, path in routes(run_id, question.id):
        for headers in ({}, {"authorization": f"Bearer {client_token}"}):
            assert office.http.request(method, path, headers=headers).status_code == 401, path
    view = f"{office.url.replace('http', 'ws')}api/runs/{run_id}/view"
    with pytest.raises(InvalidStatus, match="401"):
        connect(view, subprotocols=[api.VIEW_PROTOCOL, client_token])

    approve, headers = f"api/questions/{question.id}/approve", unlocked(office)
    for foreign in ({"origin": "http://127.0.0.1:1"}, {"host": "rebound.example"}):
        assert office.http.post(approve, headers=headers | foreign).status_code == 403
    assert not answer.done() and not stop_requested.done()
    assert office.http.post(approve, headers=headers).status_code == 204
    assert answer.result(30).outcome == "approved"


@pytest.mark.threat("watch-link")
def test_a_printed_link_shows_its_run_and_gives_nothing_else(office):
    (own, _, own_stop), (other, _, other_stop) = office.start_run(), office.start_run()
    answer = office.ask(own)
    [question] = wait_until(lambda: queue.waiting(office.store))
    Vault(office.store).save("work", Login((Site.parse("git.example.com"),)), ttl=600)
    with office.console.link(own, only_this_run=True) as link:
        headers = unlocked(office, link)

    state = office.http.get("api/state", headers=headers).json()
    assert [(run["run_id"], run["waits"]) for run in state["runs"]] == [(own, True)]
    assert state["questions"] == state["sessions"] == []
    for method, path in routes(other, question.id):
        assert office.http.request(method, path, headers=headers).status_code == (200 if "state" in path else 403), path
    view = f"{office.url.replace('http', 'ws')}api/runs/{other}/view"
    with pytest.raises(InvalidStatus, match="403"):
        connect(view, subprotocols=[api.VIEW_PROTOCOL, headers["authorization"].split()[1]])
    assert not answer.done() and not other_stop.done() and Vault(office.store).list()

    assert office.http.get(f"api/runs/{own}/events", headers=headers).json()["events"]
    office.http.post(f"api/runs/{own}/stop", headers=headers)
    own_stop.result(30)


@pytest.mark.threat("console-access")
def test_the_page_can_load_nothing_from_elsewhere_and_no_run_can_reach_it(office):
    policy = office.http.get("").headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "trusted-types 'none'", "frame-ancestors 'none'"} < set(
        policy.split("; ")
    )
    assert "require-trusted-types-for 'script'" in policy and "unsafe" not in policy
    for file in (files("browser_runner.console") / "static").iterdir():
        assert office.http.get(f"static/{file.name}").content == file.read_bytes()
        assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|cookie\s*=", file.read_text())
    assert office.http.get("static/..%2Fpasses.py").status_code == 404
    assert is_ours(office.store.settings.home, ip_address("127.0.0.1"), office.console.port)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"session": "a b"}, "cannot name a session"),
        ({"url": "javascript://x"}, "Address:"),
        ({"sites": "com"}, "Sites to keep:"),
        ({"sites": "*"}, "every site"),
        ({"via": "*"}, "every site"),
        ({"ttl": "7"}, "Keep for:"),
    ],
)
def test_a_bad_sign_in_form_starts_nothing(office, form, message):
    given = {"session": "work", "url": "http://app.localhost:1/"} | form
    reply = office.http.post("api/sign-in", json=given, headers=unlocked(office))
    assert reply.status_code == 400 and message in reply.json()["error"]
    assert office.console.viewable() == []


@pytest.mark.parametrize(
    ("site", "url"),
    [
        ("app.localhost:3000", "http://app.localhost:3000"),
        ("git.corp.internal", "https://git.corp.internal"),
        ("192.0.2.7:8443", "https://192.0.2.7:8443"),
        ("http://git.corp.internal", "http://git.corp.internal"),
    ],
)
def test_a_sign_in_is_in_clear_text_only_on_loopback_or_if_so_spelt(sqlite_store, site, url):
    Vault(sqlite_store).save("work", Login((Site.parse(site),)), ttl=3600)
    assert suggest(sqlite_store, "work").url == SignInForm(session="work", url=site).request().url == url


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(max_size=30), st.integers(0, 500), st.characters())
def test_a_pass_is_good_only_as_issued(name, position, character):
    passes = Passes(b"key", "token")
    issued = passes.issue(name, 60)
    assert passes.holder(issued).name == name
    at = position % len(issued)
    assert character == issued[at] or passes.holder(issued[:at] + character + issued[at + 1 :]) is None
    assert Passes(b"key", "rotated token").holder(issued) is None
    assert passes.holder(passes.issue(name, -1)) is None


@pytest.mark.threat("watch-link")
def test_the_link_reaches_the_browser_by_a_private_file_and_ends_with_its_block(office, tmp_path, monkeypatch):
    browser, told = tmp_path / "browser", tmp_path / "told"
    browser.write_text(f'#!/bin/sh\necho "$@" > {told}\n')
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    monkeypatch.setenv("DISPLAY", ":made-up")
    with office.console.opened_link("0" * 12, only_this_run=False) as link:
        file = Path(wait_until(lambda: told.exists() and told.read_text()).strip().removeprefix("file://"))
        assert link in file.read_text() and file.stat().st_mode & 0o077 == 0
    assert not file.exists()
    assert office.http.post("api/unlock", json={"ticket": link.partition("#")[2]}).status_code == 401
