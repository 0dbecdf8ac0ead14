"""What a sign-in's sandbox may send, and what is kept of it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from browser_runner.run.sign_in import SignInRequest, keep_in_vault, plan_sign_in
from browser_runner.run.sign_in_browser import page_prompt
from browser_runner.run.spec import RunSpec
from browser_runner.sessions.login.incomplete_login import why_incomplete
from browser_runner.sessions.login.recording import LoginRecording
from browser_runner.sessions.login.traffic import Traffic
from browser_runner.sessions.report import LoginReport
from browser_runner.sessions.vault import Vault
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import Login
from tests.support.gate import live_gate
from tests.support.stores import sqlite_store  # noqa: F401

# ruff: noqa: F811

SITES = (Site.parse("app.example.com"),)
ORDER = SignInRequest("work", "https://app.example.com/login", (), ("sso.example.org",), 3600)


def login_with(**cookies):
    return Login(SITES, tuple(Cookie(name, value, "app.example.com") for name, value in cookies.items()))


@pytest.mark.threat("sign-in-posts")
@pytest.mark.anyio
async def test_a_form_goes_unasked_only_to_the_sites_of_the_sign_in(site):
    app, other = site(), site()
    named = [Site.parse(app.name)]
    async with live_gate(app, other, signs_in_at=named) as live, live.client() as client:
        statuses = [
            (await client.post(s.url("/login"), data={"password": "hunter2"})).status_code for s in (app, other)
        ]
        assert statuses == [200, 403] and other.requests == []
        named.append(Site.parse(other.name))
        assert (await client.post(other.url("/login"), data={"password": "hunter2"})).status_code == 200
    assert "hunter2" not in repr(live.events)


@pytest.mark.threat("password-seen")
def test_a_sign_in_has_no_job_no_login_and_no_questions(sqlite_store):
    Vault(sqlite_store).save("agents", login_with(sid="of the agents"), ttl=3600)
    sqlite_store.settings = replace(sqlite_store.settings, session="agents", approvals="queue")
    plan = plan_sign_in(ORDER, RunSpec(session=("agents",), secret=("PATH=api.example.com",)), sqlite_store)
    assert (plan.spec.job, plan.login.session, plan.api_keys, plan.approvals) == (None, None, [], "deny")
    assert plan.login.own is None
    assert list(map(str, plan.signs_in_at)) == ["app.example.com", "sso.example.org"]


def test_signing_in_again_keeps_the_sessions_options(sqlite_store):
    vault = Vault(sqlite_store)
    old = replace(login_with(sid="old"), readable=frozenset({"theme"}), signed_out_patterns=("/sso/*",))
    vault.save("work", old, ttl=3600, exclusive=True, account="demo", actor="agent")
    keep_in_vault(ORDER, sqlite_store)(login_with(sid="new"), LoginReport(), "admin")
    info = vault.info("work")
    assert (info.exclusive, info.account, info.owner) == (True, "demo", "agent")
    assert vault.export("work") == replace(old, cookies=login_with(sid="new").cookies)


@pytest.mark.threat("unfinished-sign-in")
@pytest.mark.parametrize(
    ("ends_with", "doubt"),
    [
        ({"sid": "visitor", "_csrf": "changed"}, "nothing that it did not have"),
        ({"sid": "3" * 32}, "The stored login has cookie remember,"),
        ({"sid": "3" * 32, "remember": "4" * 32}, None),
    ],
)
def test_an_unfinished_sign_in_is_doubted(ends_with, doubt):
    recording = LoginRecording(ORDER.url, SITES, Traffic())
    recording.first_cookies = {("sid", "visitor")}
    login, report = recording.login(login_with(**ends_with).to_storage_state(), "", [])
    found = why_incomplete(login, report, login_with(sid="1" * 32, remember="2" * 32, back_to="%2Fuser%2Fsettings"))
    assert doubt in found if doubt else found is None


@pytest.mark.anyio
@pytest.mark.parametrize("prompt", ["nothing", "password"])
async def test_saving_waits_for_a_page_that_is_loading_or_being_left(prompt):
    looks = [{"result": {"value": "loading"}}, {}, {"result": {"value": prompt}}]

    async def call(method, *_, **__):
        tabs = {"targetInfos": [{"type": "page", "targetId": "T", "url": ORDER.url}]}
        return looks.pop(0) if method == "Runtime.evaluate" else tabs

    assert (await page_prompt(SimpleNamespace(call=call, send=call)), looks) == (prompt, [])
