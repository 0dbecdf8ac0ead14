import json
import time
from dataclasses import replace

import pytest

from browser_runner_proxy.secrets.api_keys import ApiKey
from browser_runner_proxy.secrets.store import Snapshot
from tests.support.injectors import APP, NAVIGATION, SECRET, Browser, cookie, response, setting, store_of, stored

pytestmark = pytest.mark.anyio

NEW, NEWER = "N3wV4lue9Xk2Lm7Qp5Rs8Tw1", "N3w3rV4lue6Yh4Jn8Bv2Cx5Z"
FETCH = {"sec-fetch-site": "same-origin", "sec-fetch-dest": "empty"}


async def test_the_browser_holds_a_stand_in_and_the_site_gets_the_secret():
    browser = Browser(store_of(cookie(), cookie("_csrf", NEW), cookie("copy", http_only=False)))
    assert SECRET not in json.dumps(browser.state)
    assert browser.cookies["_csrf"] == NEW
    await browser.go()
    assert browser.sent_cookies.startswith(f"sid={SECRET}; _csrf={NEW}")


async def test_a_value_too_short_to_scrub_has_a_stand_in_too():
    browser = Browser(store_of(cookie(value="one")), setting("pin=two; HttpOnly"))
    await browser.go()
    await browser.go()
    assert browser.sent_cookies == "sid=one; pin=two"
    assert not {"one", "two"} & set(browser.cookies.values())


async def test_a_readable_cookie_that_holds_a_secret_reaches_the_site_as_it_was_set():
    browser = Browser(store_of(cookie(), cookie("copy", http_only=False)), setting(f"me=7|{SECRET}"))
    await browser.go()
    await browser.go()
    assert browser.sent_cookies == f"sid={SECRET}; copy={SECRET}; me=7|{SECRET}"
    assert SECRET not in str(browser.cookies)


@pytest.mark.threat("secret-publish")
async def test_a_stand_in_is_swapped_only_in_its_place():
    browser = Browser(store_of(cookie()))
    fake = browser.cookies["sid"]
    headers = {"cookie": f"other={fake}; sid=x{fake}", "authorization": f"Bearer {fake}", "x-note": fake}
    await browser.go(f"{APP}/{fake}?q={fake}", headers, method="POST", body=fake)
    sent = browser.seen[-1]
    assert SECRET not in f"{sent.url}{list(sent.headers)}{sent.body}"


@pytest.mark.threat("secret-misdirected")
@pytest.mark.parametrize(
    ("url", "attributes", "goes"),
    [
        (f"{APP}/a/b", {"path": "/a"}, True),
        (f"{APP}/ab", {"path": "/a"}, False),
        (APP, {"domain": "example.com", "host_only": False}, True),
        ("https://allowed.example.com", {"domain": "example.com", "host_only": False}, False),
        ("https://narrowed.example.com", {"domain": "example.com", "host_only": False}, False),
        ("https://app.example.com:8443", {}, False),
        ("http://app.example.com", {}, False),
        ("http://plain.example.com", {"domain": "plain.example.com"}, True),
        ("http://plain.example.com", {"domain": "plain.example.com", "secure": True}, False),
        ("http://localhost:3000", {"domain": "localhost", "secure": True}, True),
        ("http://localhost:4000", {"domain": "localhost"}, False),
    ],
)
async def test_a_secret_goes_only_where_it_fits_and_is_the_logins_and_allowed(url, attributes, goes):
    on = ["app.example.com", "narrowed.example.com", "http://plain.example.com", "localhost:3000"]
    allow = ["app.example.com:*", "allowed.example.com", "plain.example.com", "localhost:*"]
    browser = Browser(store_of(cookie(**attributes), on=on), allow=allow)
    await browser.go(url, {**NAVIGATION, "cookie": f"sid={browser.cookies['sid']}"})
    assert browser.sent_cookies == (f"sid={SECRET}" if goes else None)


async def test_an_expired_cookie_is_not_sent(monkeypatch):
    browser = Browser(store_of(cookie(expires=(later := time.time() + 60))))
    header = {"cookie": f"sid={browser.cookies['sid']}"}
    monkeypatch.setattr(time, "time", lambda: later)
    await browser.go(APP, header)
    assert browser.sent_cookies is None


async def test_an_assets_site_gets_and_sets_no_credentials():
    store = store_of(cookie())
    browser = Browser(store, setting(f"sid={NEW}"))
    answer = await browser.go(APP, {"authorization": "Bearer x"}, credentials=False)
    assert list(browser.seen[-1].headers) == list(answer.headers) == []
    assert stored(store) == {"sid": SECRET}


async def test_a_rotation_reaches_another_run_and_old_values_stay_scrubbed():
    store = store_of(cookie())
    one, other = Browser(store), Browser(store)
    before = one.cookies
    await other.go()
    await one.go(site=setting(f"sid={NEW}; Path=/"))
    answer = await other.go(site=response(f"{SECRET} {NEW}"))
    assert one.cookies == before
    assert other.sent_cookies == f"sid={NEW}"
    assert answer.body.decode().split() == [other.cookies["sid"]] * 2
    assert NEW not in json.dumps(Browser(store).state)


async def test_new_and_deleted_cookies_reach_another_run():
    store = store_of(cookie(), cookie("old", NEWER))
    one, other = Browser(store), Browser(store)
    await one.go(site=setting(f"extra={NEW}; HttpOnly", "theme=dark", "old=; Max-Age=0"))
    await other.go(APP, FETCH)
    assert other.sent_cookies == f"sid={SECRET}; extra={NEW}; theme=dark"
    assert other.cookies.keys() == {"sid", "extra", "theme"}
    assert other.cookies["extra"] not in (NEW, one.cookies["extra"])
    assert (await other.go()).headers.get("set-cookie") is None


@pytest.mark.parametrize(
    ("headers", "sent"),
    [
        (FETCH, None),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, None),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, f"lax={NEW}"),
        (NAVIGATION, f"lax={NEW}; strict={NEWER}"),
    ],
)
async def test_no_login_is_added_to_a_request_that_the_browser_sent_without(headers, sent):
    store = store_of()
    one, other = Browser(store), Browser(store)
    await one.go(site=setting(f"lax={NEW}; HttpOnly", f"strict={NEWER}; HttpOnly; SameSite=Strict"))
    await other.go(APP, headers)
    assert other.sent_cookies == sent


@pytest.mark.threat("stale-cookie")
@pytest.mark.parametrize("line", [f"sid={NEW}; HttpOnly", "sid=; Max-Age=0"])
async def test_the_answer_to_a_request_without_the_login_cannot_replace_it(line):
    store = store_of(cookie())
    browser = Browser(store)
    answer = await browser.go(APP, FETCH, omit=True, site=setting(line))
    assert NEW not in answer.headers.get("set-cookie")
    await browser.go(site=response())
    assert (stored(store), browser.sent_cookies) == ({"sid": SECRET}, f"sid={SECRET}")


async def test_an_anti_csrf_cookie_changes_only_between_pages():
    store = store_of(cookie(), cookie("_csrf", "first"))
    one, other = Browser(store), Browser(store)
    await one.go(site=setting("_csrf=second"))
    await other.go(APP, FETCH, method="POST")
    assert "_csrf=first" in other.sent_cookies and other.cookies["_csrf"] == "first"
    await other.go()
    assert "_csrf=second" in other.sent_cookies and other.cookies["_csrf"] == "second"


@pytest.mark.threat("stale-cookie")
@pytest.mark.parametrize("line", [f"sid={NEW}; HttpOnly", "sid=; Max-Age=0"])
@pytest.mark.parametrize("newer", ["value", "sign-in"])
async def test_a_slow_response_cannot_write_over_something_newer(line, newer):
    store = store_of(cookie())
    slow, fast = Browser(store), Browser(store)

    async def overtaken(request):
        if newer == "value":
            await fast.go(site=setting(f"sid={NEWER}; HttpOnly"))
        else:
            store.update(lambda old: Snapshot.first(replace(old.login, cookies=(cookie(value=NEWER),))))
        return setting(line)

    await slow.go(site=overtaken)
    await slow.go(site=response())
    assert (stored(store), slow.sent_cookies) == ({"sid": NEWER}, f"sid={NEWER}")


async def test_setting_the_same_value_again_does_not_shut_out_a_rotation():
    store = store_of(cookie())
    slow, fast = Browser(store), Browser(store)

    async def rotate(request):
        await fast.go(site=setting(f"sid={SECRET}; HttpOnly; Max-Age=600"))
        return setting(f"sid={NEW}; HttpOnly")

    await slow.go(site=rotate)
    assert stored(store) == {"sid": NEW}


async def test_a_secret_stays_shielded_when_it_is_set_again_without_httponly():
    browser = Browser(store_of(cookie("x")), setting(f"x={NEW}"))
    assert NEW not in (await browser.go()).headers.get("set-cookie")


@pytest.mark.parametrize(
    ("secure", "line", "is_stored"),
    [
        ({}, "id=new", False),
        ({}, "id=new; Path=/a", False),
        ({"domain": "wiki.example.com"}, "id=new; Domain=example.com", False),
        ({"domain": "wiki.example.com"}, "id=new", True),
        ({"path": "/a"}, "id=new", True),
        ({"expires": 1}, "id=new", True),
    ],
)
async def test_clear_text_cannot_replace_or_shadow_a_secure_cookie(secure, line, is_stored):
    store = store_of(cookie(), cookie("id", secure=True, **secure), on=["http://app.example.com"])
    await Browser(store).go("http://app.example.com", site=setting(line))
    assert ("new" in stored(store).values()) == is_stored


@pytest.mark.parametrize(("site", "shared"), [("cross-site", ["open"]), ("same-site", ["lax", "open"])])
async def test_a_third_party_request_sets_no_same_site_cookie_for_other_runs(site, shared):
    store = store_of(cookie(secure=True, same_site="None"))
    lines = setting("lax=1", "open=1; Secure; SameSite=None")
    await Browser(store).go(APP, {**FETCH, "sec-fetch-site": site}, site=lines)
    assert list(stored(store)) == ["sid", *shared]


async def test_a_new_cookie_goes_before_its_namesake_with_a_shorter_path():
    store = store_of(cookie(), cookie("view", "all", http_only=False))
    one, other = Browser(store), Browser(store)
    await one.go(site=setting("view=own; Path=/a"))
    await other.go(f"{APP}/a/b")
    assert other.sent_cookies == f"view=own; sid={SECRET}; view=all"


async def test_a_partitioned_cookie_rotates_in_its_own_partition():
    store = store_of(cookie(secure=True, partition="https://top.example.org", cross_site=True))
    await Browser(store).go(site=setting(f"sid={NEW}; Secure; HttpOnly; Partitioned"))
    assert [(c.value, c.partition) for c in store.read().login.cookies] == [(NEW, "https://top.example.org")]


@pytest.mark.parametrize("has_login", [False, True])
async def test_a_job_that_signs_in_elsewhere_is_shielded_and_stores_nothing(has_login):
    store = store_of(cookie(domain="wiki.example.com"), on=["wiki.example.com"])
    browser = Browser(store if has_login else None)
    answer = await browser.go(site=response(NEW, headers={"set-cookie": f"own={NEW}; HttpOnly"}))
    assert answer.body.decode() == browser.cookies["own"] != NEW
    await browser.go()
    assert (browser.sent_cookies, stored(store)) == (f"own={NEW}", {"sid": SECRET})


@pytest.mark.parametrize(
    ("on", "key_site", "shielded"),
    [(None, None, False), ("wiki", None, False), ("app", None, True), (None, "wiki", False), (None, "app", True)],
)
async def test_a_scripts_cookie_is_shielded_only_at_the_site_of_a_login_or_a_key(on, key_site, shielded):
    store = on and store_of(cookie(domain=f"{on}.example.com"), on=[f"{on}.example.com"])
    keys = [ApiKey.parse(f"KEY={key_site}.example.com", {"KEY": NEWER})] if key_site else []
    browser = Browser(store, setting(f"auth_token={NEW}"), api_keys=keys)
    await browser.go(APP, {"cookie": "anonymous=1"})
    assert (browser.cookies["auth_token"] != NEW) == shielded


@pytest.mark.parametrize("pattern", ["/login", f"{APP}/login", "app.example.com/log*", "*/login/"])
async def test_being_sent_to_the_sign_in_page_is_being_signed_out(pattern):
    browser = Browser(store_of(cookie(), signed_out_patterns=(pattern,)))
    to_sign_in = response(status=302, headers={"location": "/login?next=/"})

    async def signs_out(*args, **kwargs):
        await browser.go(*args, **kwargs)
        return browser.signed_out

    assert await signs_out(site=to_sign_in)
    assert await signs_out(f"{APP}/login", {**NAVIGATION, "sec-fetch-site": "same-origin"}, site=response())
    assert not await signs_out(f"{APP}/login", site=response())
    assert not await signs_out(f"{APP}/manifest.json", FETCH, omit=True, site=to_sign_in)
    assert not await signs_out(site=response(status=302, headers={"location": "/home"}))


async def test_no_address_makes_the_sign_in_pattern_backtrack():
    browser = Browser(store_of(cookie(), signed_out_patterns=("/*/*/*/*/*/*/login",)))
    for last, signed_out in (("home", False), ("login", True)):
        await browser.go(site=response(status=302, headers={"location": "/a" * 5000 + f"/{last}"}))
        assert browser.signed_out == signed_out


async def test_a_run_goes_on_after_a_person_signs_in_again():
    store = store_of(cookie())
    browser = Browser(store)
    await browser.go(site=setting("sid=; Max-Age=0"))
    store.update(lambda old: Snapshot.first(replace(old.login, cookies=(cookie(value=NEW),))))
    await browser.go(site=response())
    assert browser.sent_cookies == f"sid={NEW}"


@pytest.mark.parametrize(("frame", "is_same_site"), [({}, True), ({"sec-fetch-storage-access": "active"}, False)])
async def test_a_frame_below_another_sites_page_neither_gets_nor_sets_same_site_cookies(frame, is_same_site):
    store = store_of(cookie(same_site="None", secure=True))
    framed = Browser(store)
    await Browser(store).go(site=setting("strict=1; SameSite=Strict"))
    await framed.go(APP, {"sec-fetch-site": "same-origin", **frame}, site=setting("lax=1; SameSite=Lax"))
    assert ("strict=1" in framed.sent_cookies, "lax" in stored(store)) == (is_same_site, is_same_site)
