import itertools
from contextlib import nullcontext

import pytest

from browser_runner_proxy.secrets.browser_storage import MAX_TOKENS
from browser_runner_proxy.secrets.scrubbing.codings import Withheld
from browser_runner_proxy.secrets.scrubbing.scrubber import MAX_SECRET
from browser_runner_proxy.secrets.stand_ins import random_text
from tests.support.injectors import APP, Browser, cookie, response, setting, store_of, stored
from tests.support.token_server import FORM, Page, TokenServer

pytestmark = pytest.mark.anyio

GRANT = {"headers": FORM, "method": "POST", "body": "grant_type=password"}
CHARSETS = ["cp037", "cp273", "cp424", "cp500", "cp875", "cp1026", "cp1140", "utf-16", "utf-32"]
PAIRS = [f"text/html; charset={one}; charset={other}" for one, other in itertools.permutations(CHARSETS, 2)]
FLOODS = {
    "secrets": lambda n: {"site": setting(f"c{n}={random_text(20)}/+; HttpOnly")},
    "plain cookies": lambda n: {"site": setting(f"c{n}={'x' * 2000}")},
    "paths": lambda n: {"url": f"{APP}/{n}{'a' * 2000}/", "site": setting("c=1")},
    "origins": lambda n: {"url": f"https://h{n}.example.com"},
    "charsets": lambda n: {"site": response(headers={"content-type": PAIRS[n]})},
    "grants": lambda n: {**GRANT, "site": response({"access_token": f"short{n}", "note": "x" * 2000})},
}


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.secrets.run_secrets.MAX_BYTES", 100_000)


@pytest.mark.threat("secret-flood")
@pytest.mark.parametrize("flood", FLOODS.values(), ids=FLOODS)
async def test_a_run_whose_secrets_outgrow_the_limit_sends_nothing_more(small, flood):
    browser = Browser(store_of(cookie()))
    with pytest.raises(Withheld, match="more cookies and tokens"):
        for number in range(70):
            await browser.go(**flood(number))
    assert number > 1
    browser.seen.clear()
    with pytest.raises(Withheld):
        await browser.go(site=response())
    assert browser.seen == []


async def test_forgotten_values_make_room(small, monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.secrets.scrubbing.scrubber.OLD_VALUES_KEPT", 2)
    browser = Browser(store_of(cookie()))
    for _ in range(70):
        await browser.go(site=setting(f"sid={(value := random_text(20) + '/+')}; HttpOnly"))
    assert (await browser.go(site=response(value))).body.decode() == browser.cookies["sid"]


async def test_a_rotation_is_stored_though_it_cannot_be_watched(small):
    store, value = store_of(cookie()), random_text(4000) + "/+"
    with pytest.raises(Withheld):
        await Browser(store).go(site=setting(f"sid={value}; HttpOnly"))
    assert stored(store) == {"sid": value}


@pytest.mark.threat("secret-flood")
async def test_a_run_with_no_room_left_cannot_lose_a_refresh(small):
    store = (server := TokenServer()).store()

    async def with_a_cookie(request):
        return response((await server(request)).body, headers={"set-cookie": f"sid={random_text(4000)}/+; HttpOnly"})

    with pytest.raises(Withheld):
        await Page(store, with_a_cookie).refresh()
    [grant] = store.read().grants.values()
    assert (grant.pending, grant.tokens["refresh"]) == (False, server.refresh)


async def test_a_token_may_be_only_so_long():
    token = random_text(MAX_SECRET)
    answer = await Browser().go(**GRANT, site=response({"access_token": token}))
    assert token[:16] not in answer.body.decode()
    with pytest.raises(Withheld, match="over 64 KiB"):
        await Browser().go(**GRANT, site=response({"access_token": f"{token}a"}))


@pytest.mark.parametrize(
    ("count", "length", "is_saved"),
    [(MAX_TOKENS, 16, True), (MAX_TOKENS + 1, 16, False), (9, MAX_SECRET, False), (1, MAX_SECRET + 1, True)],
)
async def test_saved_tokens_cannot_use_up_the_room_of_later_runs(count, length, is_saved):
    store = store_of(cookie())
    items = [{"name": f"{number}token", "value": random_text(length)} for number in range(count)]
    with nullcontext() if is_saved else pytest.raises(ValueError, match="too many tokens"):
        Browser(store).injector.save_storage({"origins": [{"origin": APP, "localStorage": items}]})
    later = Browser(store)
    assert ((await later.go()).status, bool(later.state["origins"])) == (200, is_saved)
