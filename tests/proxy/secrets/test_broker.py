import asyncio
import json
import time
from urllib.parse import parse_qsl

import pytest

from browser_runner_proxy.secrets.login import TokenEndpoint
from browser_runner_proxy.secrets.stand_ins import random_text
from browser_runner_proxy.secrets.store import Snapshot
from tests.support.injectors import APP, response, sites
from tests.support.token_server import ENDPOINT, FORM, Page, TokenServer

pytestmark = pytest.mark.anyio


@pytest.fixture
def server():
    return TokenServer()


@pytest.fixture(autouse=True)
def pass_time(monkeypatch):
    """The clock stands still otherwise."""

    def advance(seconds):
        later = time.time() + seconds
        monkeypatch.setattr(time, "time", lambda: later)

    advance(0)
    return advance


@pytest.mark.parametrize("in_cookie", [False, True])
async def test_eight_runs_make_one_refresh_per_expiry_and_see_no_token(in_cookie, pass_time):
    server = TokenServer(in_cookie)
    store = server.store()
    pages = [Page(store, server) for _ in range(8)]
    for expiry in range(1, 4):
        assert await asyncio.gather(*(page.refresh() for page in pages)) == [200] * 8
        answers = [await page.call() for page in pages]
        assert [answer.status for answer in answers] == [200] * 8
        assert server.refreshes == expiry
        held = str([(page.state, page.tokens, page.cookies) for page in pages]) + str([a.body for a in answers])
        assert not any(token in held for token in server.issued)
        pass_time(100)
    assert server.refresh in json.dumps(store.read().login.to_storage_state())


async def test_a_stored_reply_is_given_only_while_it_has_life_left(server, pass_time):
    store = server.store()
    await Page(store, server).refresh()
    pass_time(40.5)
    await (late := Page(store, server)).refresh()
    assert (server.refreshes, late.tokens["expires_in"]) == (1, 59)
    pass_time(55)
    await Page(store, server).refresh()
    assert server.refreshes == 2


async def test_a_token_that_the_site_rejects_is_not_given_again(server):
    page = Page(server.store(), server)
    await page.refresh()
    server.access = "withdrawn"
    assert (await page.call()).status == 401
    await page.refresh()
    assert (await page.call()).status == 200


async def test_a_write_waits_for_a_refresh_that_is_under_way(server):
    store = server.store()
    server.proceed.clear()
    refresh = asyncio.create_task(Page(store, server).refresh())
    await server.arrived.wait()
    write = asyncio.create_task((other := Page(store, server)).call(method="POST"))
    await asyncio.sleep(0)
    assert other.seen == []
    server.proceed.set()
    assert (await refresh, (await write).status) == (200, 200)


@pytest.mark.parametrize(("method", "status", "sent"), [("GET", 200, 2), ("POST", 401, 1)])
async def test_only_a_read_that_lost_a_race_with_a_refresh_is_sent_again(server, method, status, sent):
    store = server.store()
    page = Page(store, server)

    async def overtaken(request):
        if not server.refreshes:
            await Page(store, server).refresh()
        return await server(request)

    answer = await page.call(method=method, site=overtaken)
    assert (answer.status, len(page.seen)) == (status, sent)
    assert server.access.encode() not in answer.body


async def test_a_refresh_is_stored_though_its_asker_has_gone(server):
    store = server.store()
    server.proceed.clear()
    asking = asyncio.create_task((page := Page(store, server)).refresh())
    await server.arrived.wait()
    asking.cancel()
    asyncio.get_running_loop().call_soon(server.proceed.set)
    await page.injector.aclose()
    assert server.refresh in json.dumps(store.read().login.to_storage_state())


@pytest.mark.threat("refresh-replay")
async def test_a_lost_answer_means_signing_in_again_and_no_replay(server):
    store, server.fault = server.store(), ConnectionResetError()
    with pytest.raises(ConnectionResetError):
        await Page(store, server).refresh()
    other = Page(store, server)
    assert (await other.refresh(), other.signed_out, server.refreshes) == (400, True, 1)

    other.site = fresh = TokenServer()
    store.update(lambda _: Snapshot.first(fresh.store().read().login))
    assert ((await other.call()).status, await other.refresh(), other.signed_out) == (200, 200, False)


@pytest.mark.parametrize("status", [504, 524])
@pytest.mark.parametrize("has_rotated", [False, True])
async def test_after_a_gateways_time_out_only_a_token_that_never_rotates_is_sent_again(server, status, has_rotated):
    page = Page(server.store(), server)
    rotation = {"refresh_token": random_text(30)} if has_rotated else {}
    for answer in (
        response({"access_token": random_text(30), **rotation}),
        response({"access_token": random_text(30)}),
        response({}, status),
        response({"access_token": random_text(30)}),
    ):
        page.site = answer
        last = await page.refresh()
    assert (last, len(page.seen)) == ((400, 3) if has_rotated else (200, 4))


async def test_a_refresh_that_never_left_can_be_tried_again(server):
    async def down(request):
        raise ConnectionRefusedError

    store = server.store()
    with pytest.raises(ConnectionRefusedError):
        await Page(store, down).refresh()
    assert await Page(store, server).refresh() == 200


@pytest.mark.parametrize(
    ("status", "error", "signed_out"),
    [
        (400, "invalid_grant", True),
        (401, "invalid_client", False),
        (400, "temporarily_unavailable", False),
        (503, "", False),
    ],
)
async def test_a_refused_refresh(server, status, error, signed_out):
    store = server.store()
    page = Page(store, response({"error": error, "error_description": server.refresh}, status))
    assert (await page.refresh(), page.signed_out) == (status, signed_out)
    assert page.tokens["error_description"] == page.tokens["refresh_token"]
    assert await Page(store, server).refresh() == 200


@pytest.mark.threat("refresh-as-post")
@pytest.mark.parametrize("in_cookie", [False, True])
async def test_only_a_plain_refresh_needs_no_rule(in_cookie):
    server = TokenServer(in_cookie)
    page = Page(server.store(), server)

    def is_refresh(body, url=ENDPOINT, headers=FORM, method="POST", **kwargs):
        return page.injector.is_token_refresh(page.request(url, headers, method=method, body=body, **kwargs))

    assert is_refresh(page.form())
    assert is_refresh(json.dumps(dict(parse_qsl(page.form()))), headers={"content-type": "application/json"})
    assert not is_refresh(page.form(action="delete"))
    assert not is_refresh(page.form(grant_type="password"))
    assert not is_refresh(page.form(refresh_token="the-jobs-own-refresh-token"))
    assert not is_refresh(page.form() + "&grant_type=password")
    assert not is_refresh(page.form(), url=f"{ENDPOINT}?action=delete")
    assert not is_refresh(page.form(), url=f"{ENDPOINT}/../comments")
    assert not is_refresh(page.form(), url="https://other.example.com/token")
    assert not is_refresh(page.form(), url="http://app.example.com/token")
    assert not is_refresh(page.form(), headers={**FORM, "x-http-method-override": "DELETE"})
    assert not is_refresh(page.form(), headers={**FORM, "X_HTTP_Method_Override": "DELETE"})
    assert not is_refresh(page.form(), headers={"content-type": "text/plain"})
    assert not is_refresh(page.form(), method="PUT")
    assert not is_refresh("", omit=True)


@pytest.mark.threat("secret-publish")
async def test_a_token_is_swapped_only_in_its_place(server):
    page = Page(server.store(), response())
    await page.call("https://other.example.com")
    await page.call(token="refresh_token")
    await page.go(f"{APP}/comments", FORM, method="POST", body=page.form())
    await page.go(ENDPOINT, FORM, method="POST", body=page.form(refresh_token=page.tokens["access_token"]))
    assert not any(token in str([(list(r.headers), r.body) for r in page.seen]) for token in server.issued)


@pytest.mark.threat("secret-publish")
async def test_a_refresh_token_goes_to_no_other_authorization_server_than_the_one_that_renewed_it(server):
    store, other = server.store(), "https://other.example.com/token"
    store.update(lambda old: old.advanced(old.login.with_token_endpoints([TokenEndpoint(other)])))
    store.update(lambda old: old.advanced(old.login.for_sites(sites("*.example.com"))))
    page = Page(store, server)
    assert await page.refresh() == 200
    ours, theirs = (page.request(url, FORM, method="POST", body=page.form()) for url in (ENDPOINT, other))
    assert page.injector.is_token_refresh(ours) and not page.injector.is_token_refresh(theirs)
    assert page.injector.has_misplaced_stand_in(theirs)


async def test_tokens_for_two_scopes_do_not_replace_each_other(server):
    page = Page(server.store(), server)
    await page.refresh(scope="mail")
    page.tokens["mail"], mail = page.tokens["access_token"], server.access
    await page.refresh(scope="files")
    await page.call(token="mail", method="POST")
    assert page.seen[-1].headers.get("authorization") == f"Bearer {mail}"
    assert (await page.call()).status == 200


async def test_tokens_from_a_jobs_own_sign_in_are_shielded_and_refreshed(server):
    page = Page(None, server)
    await page.refresh(grant_type="authorization_code", code="1")
    assert not any(token in str(page.tokens) for token in server.issued)
    assert (await page.refresh(), (await page.call()).status, server.refreshes) == (200, 200, 2)
    await page.call("https://api.example.com")
    await page.call("https://example.org")
    assert [server.access in request.headers.get("authorization") for request in page.seen[-2:]] == [True, False]
