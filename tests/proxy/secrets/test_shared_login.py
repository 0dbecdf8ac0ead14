"""A job that tries to put its own account into the login that other runs share, or to sign them out."""

import asyncio
import json

import pytest

from browser_runner_proxy.secrets.oauth.broker import MAX_SCOPES
from browser_runner_proxy.secrets.scrubbing.codings import Withheld
from tests.support.injectors import APP, NAVIGATION, SECRET, Browser, cookie, response, setting, store_of, stored
from tests.support.token_server import ENDPOINT, FORM, Page, TokenServer

pytestmark = pytest.mark.anyio

OTHER, THEIRS = "0th3rV4lue9Xk2Lm7Qp5Rs8Tw", "Th31rV4lue6Yh4Jn8Bv2Cx5Zq"


@pytest.mark.threat("account-swap")
@pytest.mark.parametrize(
    "rival", ["app.sid=x", "APP.SID=x", "app_sid=x", "%61pp.sid=x", "a=1, app.sid=x", "a=1 app.sid =x"]
)
@pytest.mark.parametrize("beside", [True, False])
async def test_a_secrets_name_takes_no_value_that_the_job_made_up(rival, beside):
    browser = Browser(store_of(cookie("app.sid")))
    real = f"; app.sid={browser.cookies['app.sid']}" * beside
    await browser.go(APP, {"cookie": f"{rival}; next=/?app.sid=1{real}"})
    assert browser.sent_cookies == "next=/?app.sid=1" + f"; app.sid={SECRET}" * beside
    assert browser.said == ["credential_removed"]


async def test_a_script_may_overwrite_a_cookie_that_is_not_httponly():
    browser = Browser(store_of(cookie(), cookie("token", OTHER, http_only=False)))
    await browser.go(APP, {"cookie": f"token=newer; sid={browser.cookies['sid']}"})
    assert browser.sent_cookies == f"token=newer; sid={SECRET}"
    assert browser.said == []


@pytest.mark.threat("secret-publish")
async def test_a_secret_cannot_be_quoted_into_another_cookie():
    browser = Browser(store_of(cookie()))
    await browser.go(APP, {"cookie": f'lang="x; sid={browser.cookies["sid"]}; end=y"'})
    assert browser.sent_cookies == f'sid={SECRET}; lang="x; end=y"'


@pytest.mark.threat("account-swap")
@pytest.mark.parametrize("line", [f"remember={THEIRS}; HttpOnly", f"sid={THEIRS}; HttpOnly; Domain=example.com"])
@pytest.mark.parametrize(("sent", "shared"), [(["other"], False), (["other", "sid"], True)])
async def test_only_a_request_with_the_whole_login_adds_to_it(line, sent, shared):
    store = store_of(cookie(), cookie("other", OTHER))
    browser = Browser(store, setting(line))
    await browser.go(APP, {"cookie": "; ".join(f"{name}={browser.cookies[name]}" for name in sent)})
    assert (THEIRS in stored(store).values()) == shared


@pytest.mark.threat("account-swap")
@pytest.mark.parametrize("line", [f"sid={THEIRS}; HttpOnly; Path=/app", "sid=; Max-Age=0; Path=/app"])
async def test_a_page_outside_the_logins_path_cannot_replace_it(line):
    store = store_of(cookie(path="/app"))
    await Browser(store).go(f"{APP}/login", site=setting(line))
    assert stored(store) == {"sid": SECRET}
    await Browser(store).go(f"{APP}/app", site=setting(line))
    assert stored(store) != {"sid": SECRET}


async def test_a_refresh_cookie_of_the_jobs_own_gives_no_other_run_its_tokens():
    store = store_of(cookie("renew", path="/token"), cookie("other", OTHER), token_endpoint=ENDPOINT)
    page = Page(store, setting(f"renew={THEIRS}; HttpOnly; Path=/token"))
    assert page.injector.is_token_refresh(page.request(ENDPOINT, FORM, method="POST"))
    await page.go(f"{APP}/token/link", {**NAVIGATION, "cookie": "anonymous=1"})
    assert not page.injector.is_token_refresh(page.request(ENDPOINT, FORM, method="POST"))


async def test_a_refresh_token_in_the_query_cannot_stand_beside_the_logins():
    page = Page((server := TokenServer()).store(), response())
    body = f"refresh={page.tokens['refresh_token']}"
    await page.go(f"{ENDPOINT}?refresh_token={THEIRS}", FORM, method="POST", body=body)
    assert server.refresh.encode() not in page.seen[-1].body


async def test_a_refresh_token_goes_to_no_site_outside_the_login():
    login = TokenServer().store().read().login
    page = Page(store_of(origins=login.origins, token_endpoint="https://id.example.com/token"), response())
    await page.go("https://id.example.com/token", FORM, method="POST", body=page.form())
    assert page.seen[-1].body == page.form().encode()


@pytest.mark.threat("spoiled-refresh")
async def test_a_refresh_carries_no_header_that_could_spoil_its_answer():
    page = Page((server := TokenServer()).store(), server)
    spoilers = {"upgrade": "h2c", "connection": "close", "expect": "100-continue", "x-request-timeout": "1ms"}
    spoilers |= {"x-envoy-max-retries": "3", "accept": "text/xml", "accept-charset": "utf-16", "x-odd": "\x7f"}
    headers = {**spoilers, "content-type": f"{FORM['content-type']}; charset=ibm500", "x-tenant": "acme"}
    assert (await page.go(ENDPOINT, headers, method="POST", body=page.form())).status == 200
    sent = page.seen[-1].headers.without("content-length", "accept-encoding")
    assert dict(sent) == {**FORM, "x-tenant": "acme", "accept": "application/json"}


@pytest.mark.threat("spoiled-refresh")
@pytest.mark.parametrize("in_cookie", [False, True])
@pytest.mark.parametrize("body", [f"<access_token>{OTHER}</access_token>", f'{{"token": "{OTHER}"}}'.encode("utf-16")])
async def test_new_tokens_in_an_answer_that_cannot_be_read_are_withheld(in_cookie, body):
    with pytest.raises(Withheld):
        await Page(TokenServer(in_cookie).store(), response(body)).refresh()


async def test_a_refresh_that_goes_as_a_write_cannot_bring_tokens_back_unread():
    page = Page(TokenServer(in_cookie=True).store(), response(f"<access_token>{OTHER}</access_token>"))
    with pytest.raises(Withheld):
        await page.refresh(format="xml")
    page.site = response({"access_token": OTHER})
    assert (await page.refresh(format="json"), OTHER in str(page.tokens)) == (200, False)


async def test_a_token_answer_may_begin_with_a_byte_order_mark():
    page = Page(TokenServer().store(), response(json.dumps({"access_token": OTHER}).encode("utf-8-sig")))
    assert (await page.refresh(), OTHER in str(page.tokens)) == (200, False)


@pytest.mark.threat("spoiled-refresh")
async def test_one_run_cannot_use_up_the_scopes():
    store = (server := TokenServer()).store()
    greedy, other = Page(store, server), Page(store, server)
    for number in range(MAX_SCOPES + 1):
        await greedy.refresh(scope=str(number))
    assert (await other.refresh(), (await other.call()).status) == (200, 200)
    [grant] = store.read().grants.values()
    assert len(grant.replies) == len(grant.tokens) - 1 == MAX_SCOPES


async def test_a_stored_answer_does_not_keep_the_first_askers_origin():
    async def mirror(request):
        allowed = {"access-control-allow-origin": request.headers.get("origin")}
        return response({"access_token": OTHER, "expires_in": 100}, headers=allowed)

    store = TokenServer().store()
    first, second = Page(store, mirror), Page(store, mirror)
    await first.go(ENDPOINT, {**FORM, "origin": "https://example.org"}, method="POST", body=first.form())
    answer = await second.go(ENDPOINT, {**FORM, "origin": APP}, method="POST", body=second.form())
    assert (second.seen, answer.headers.get("access-control-allow-origin")) == ([], APP)


async def test_a_refresh_that_has_not_begun_is_dropped_with_its_asker():
    page = Page((server := TokenServer()).store(), server)
    server.proceed.clear()
    asking = [asyncio.create_task(page.refresh(scope=scope)) for scope in "abc"]
    await server.arrived.wait()
    for task in asking:
        task.cancel()
    await asyncio.wait(asking)
    server.proceed.set()
    await page.injector.aclose()
    assert server.refreshes == 1
