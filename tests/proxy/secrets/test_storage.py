import base64
import json

import pytest

from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.login import OriginStorage
from tests.support.injectors import APP, SECRET, Browser, cookie, items, local, response, store_of

pytestmark = pytest.mark.anyio

ACCESS, RENEW = "Acc3ss/T0ken9Xk2Lm7Qp5Rs8", "R3fr3shT0ken6Yh4Jn8Bv2Cx5"
DEEP = "[" * 200 + "]" * 200
PAIR = {"accessToken": ACCESS, "refreshToken": RENEW}


def indexed(*records):
    database = {"name": "auth", "version": 1, "stores": [{"name": "users", "records": list(records)}]}
    return OriginStorage(parse_url(APP)[0], {}, (database,))


def saved(store):
    return dict(store.read().login.origins[0].local_storage)


def save(browser, **claimed):
    browser.injector.save_storage({"cookies": [], "origins": [local(**claimed).to_playwright()]})


@pytest.mark.threat("secret-dump")
@pytest.mark.parametrize(
    "storage",
    [
        local(access_token=ACCESS, refresh_token=RENEW),
        local(token=f"Bearer {ACCESS}", refresh=json.dumps(RENEW)),
        local(root=json.dumps({"auth": json.dumps(PAIR).replace("/", "\\/")})),
        local(**{k: json.dumps({"credentialType": k, "secret": value}) for k, value in PAIR.items()}),
        indexed({"value": {"stsTokenManager": PAIR}}),
        indexed({"key": "access_token", "value": ACCESS}, {"key": "refresh_token", "value": RENEW}),
        indexed({"valueEncoded": ["o", "at", {"d": "2027"}, "accessToken", ACCESS, "refreshToken", RENEW]}),
        indexed({"valueEncoded": {"o": [{"k": key, "v": value} for key, value in PAIR.items()], "id": 1}}),
    ],
)
def test_stored_tokens_are_shielded(storage):
    store = store_of(origins=(storage,))
    state = json.dumps(Browser(store).state)
    assert ACCESS[-16:] not in state and RENEW not in state
    assert describe(store.read().login).readable == ()


def test_other_storage_enters_as_it_is_less_copies_of_secrets():
    plain = {"theme": "dark", "csrf_token": RENEW, "draft": '{ "id":  "0123456789abcdef0" }'}
    store = store_of(cookie(), origins=(local(**plain, copy=f"session {SECRET}"),))
    browser = Browser(store)
    assert items(browser.state) == {**plain, "copy": f"session {browser.cookies['sid']}"}
    assert describe(store.read().login).shielded == ("cookie sid",)


def test_a_copy_of_a_secret_in_a_readable_cookie_or_at_another_origin_is_replaced():
    profile = cookie("profile", f"id 7 t {RENEW} s {SECRET}", http_only=False)
    elsewhere = OriginStorage(parse_url("https://other.example.com")[0], {"copy": SECRET})
    browser = Browser(store_of(cookie(), profile, origins=(local(**PAIR), elsewhere)))
    assert browser.cookies["profile"] == f"id 7 t {items(browser.state)['refreshToken']} s {browser.cookies['sid']}"
    assert SECRET not in json.dumps(browser.state)


@pytest.mark.threat("cross-run-leak")
async def test_a_job_cannot_save_the_tokens_of_its_own_sign_in_over_the_login():
    store = store_of(origins=(local(**PAIR),), token_endpoint=f"{APP}/token")
    browser = Browser(store, response({"access_token": SECRET, "refresh_token": SECRET[::-1]}))
    form = {"content-type": "application/x-www-form-urlencoded"}
    own = json.loads((await browser.go(f"{APP}/token", form, method="POST", body="grant_type=password")).body)
    save(browser, accessToken=own["access_token"], refreshToken=own["refresh_token"], theme="dark")
    assert saved(store) == {**PAIR, "theme": "dark"}


async def test_a_jwt_keeps_its_header_and_claims():
    head = ".".join(base64.urlsafe_b64encode(p).decode().rstrip("=") for p in (b'{"alg":"HS256"}', b'{"sub":"demo"}'))
    browser = Browser(store_of(origins=(local(anything=f"{head}.{SECRET}"),)))
    fake = items(browser.state)["anything"]
    assert fake.startswith(f"{head}.") and SECRET not in fake
    answer = await browser.go(APP, {"authorization": f"Bearer {fake}"}, site=response(f"{head}.{SECRET}"))
    assert browser.seen[-1].headers.get("authorization") == f"Bearer {head}.{SECRET}"
    assert answer.body.decode() == fake


@pytest.mark.threat("cross-run-leak")
def test_a_stand_in_is_restored_only_under_its_own_key():
    store = store_of(cookie(), origins=(local(**PAIR),))
    browser = Browser(store)
    fakes = items(browser.state)
    loot = {"note": fakes["accessToken"], "x_token": fakes["refreshToken"], "sid": browser.cookies["sid"]}
    save(browser, accessToken=fakes["refreshToken"], refreshToken="the-jobs-own-refresh-token", **loot)
    assert saved(store) == {**PAIR, **loot}
    assert not any(secret in json.dumps(Browser(store).state) for secret in (ACCESS, RENEW, SECRET))


def test_a_change_beside_a_token_is_saved_with_the_real_token():
    store = store_of(origins=(local(auth=json.dumps({**PAIR, "n": 1})),))
    browser = Browser(store)
    save(browser, auth=json.dumps({**json.loads(items(browser.state)["auth"]), "n": 2}))
    assert json.loads(saved(store)["auth"]) == {**PAIR, "n": 2}


def test_a_save_after_a_sign_out_does_not_replace_the_login():
    store = store_of(origins=(local(**PAIR),))
    with pytest.raises(ValueError, match="dropped or renamed the login's tokens"):
        save(Browser(store), theme="dark")
    assert saved(store) == PAIR


def test_a_slow_run_does_not_write_over_a_newer_save():
    store = store_of()
    slow, fast = Browser(store), Browser(store)
    save(fast, theme="new")
    with pytest.raises(ValueError, match="another run has saved"):
        save(slow, theme="old")
    assert saved(store) == {"theme": "new"}


def test_cookies_and_other_origins_are_never_saved():
    store = store_of(cookie())
    before = store.read()
    foreign = {"origin": "https://other.example.com", "localStorage": [{"name": "a", "value": "b"}]}
    Browser(store).injector.save_storage({"cookies": [cookie(value="mine").to_playwright()], "origins": [foreign]})
    assert store.read() is before


@pytest.mark.parametrize(
    "origins",
    [
        None,
        [1],
        [{"origin": APP, "localStorage": [{"name": "a", "value": 1}]}],
        [{"origin": APP, "indexedDB": [1]}],
        [indexed({"other": json.loads(DEEP)}).to_playwright()],
    ],
)
def test_a_malformed_state_is_refused(origins):
    with pytest.raises(ValueError, match="was not saved"):
        Browser(store_of()).injector.save_storage({"origins": origins})


@pytest.mark.threat("cross-run-leak")
async def test_a_job_cannot_have_the_next_token_written_into_a_readable_item():
    store = store_of(origins=(local(token=ACCESS, refresh_token=RENEW),), readable={"ref"}, token_endpoint=f"{APP}/t")
    save(browser := Browser(store), **items(browser.state), ref=json.dumps({"access_token": "a" * 20}))
    browser = Browser(store, response({"access_token": SECRET}))
    form, body = (
        {"content-type": "application/x-www-form-urlencoded"},
        f"refresh_token={items(browser.state)['refresh_token']}",
    )
    answer = await browser.go(f"{APP}/t", form, method="POST", body=body)
    assert saved(store)["token"] == SECRET and SECRET not in f"{answer.body}{Browser(store).state}"


def test_a_job_cannot_save_a_refresh_token_of_its_own():
    browser = Browser(store_of(origins=(local(**PAIR),)))
    with pytest.raises(ValueError, match="not the login's"):
        save(browser, **items(browser.state), my_refresh_token="junk")


@pytest.mark.threat("cross-run-leak")
def test_an_unexplained_value_follows_its_stand_in_unless_that_would_make_it_readable():
    store = store_of(origins=(local(app=json.dumps({"a": SECRET})),))
    fake = json.loads(items((browser := Browser(store)).state)["app"])["a"]
    with pytest.raises(ValueError, match="renamed"):
        save(browser, app=json.dumps({"userId": fake}))
    save(browser, app=json.dumps({"b": fake}), copy=fake)
    assert (json.loads(saved(store)["app"]), saved(store)["copy"]) == ({"b": SECRET}, fake)
    assert browser.said == ["stand_in_saved"]
