"""Signs that a login has ended, the probe that confirms them, and logins that single sign-on renews."""

import asyncio
from dataclasses import replace

import pytest

from browser_runner_proxy.secrets import probe as probing
from browser_runner_proxy.secrets.signed_out import has_sign_in_form
from browser_runner_proxy.secrets.store import Snapshot
from tests.support.injectors import APP, NAVIGATION, SECRET, Browser, cookie, items, local, response, store_of, stored
from tests.support.token_server import Page, TokenServer

pytestmark = pytest.mark.anyio

FORM = "<form><input name=user><input type=password name=pass></form>"
FETCH = {"sec-fetch-site": "same-origin", "sec-fetch-dest": "empty"}
NEW = "N3wV4lue9Xk2Lm7Qp5Rs8Tw1"


def redirect(to, *cookies):
    return response(status=302, headers=[("location", to), *(("set-cookie", line) for line in cookies)])


REFUSALS = {"form": response(FORM), "redirect": redirect("/login?next=/"), "401": response(status=401)}


class App:
    """/settings asks for the password again, and /admin is for someone else."""

    def __init__(self, refusal):
        self.refusal, self.session = REFUSALS[refusal], SECRET

    async def __call__(self, request):
        await asyncio.sleep(0)
        if request.path in ("/login", "/public"):
            return response(FORM if request.path == "/login" else "hello")
        if self.session not in f"{request.headers.get('cookie')}{request.headers.get('authorization')}":
            return self.refusal
        return {"/settings": response(FORM), "/admin": response(status=401)}.get(request.path, response("inbox"))


async def with_probe(app, store=None):
    store = store or store_of(cookie())
    probe = await Browser(store, app).injector.find_probe([f"{APP}/public", f"{APP}/inbox"])
    assert probe.url == f"{APP}/inbox"
    store.update(lambda old: old.advanced(replace(old.login, probe=probe)))
    return Browser(store, app)


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_a_sign_counts_only_if_the_probe_confirms_it(refusal):
    browser = await with_probe(app := App(refusal))
    for path in ("/settings", "/admin", "/login"):
        await browser.go(APP + path)
        assert not browser.signed_out
    app.session = "ended"
    await browser.go(f"{APP}/other")
    assert browser.signed_out and browser.problems == []


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_a_request_without_the_login_shows_nothing_and_costs_no_probe(refusal):
    browser = Browser(store_of(cookie(), signed_out_patterns=("/login",)), App(refusal))
    await browser.go(f"{APP}/inbox", omit=True)
    assert not browser.signed_out
    await browser.go(f"{APP}/login", {**NAVIGATION, "sec-fetch-site": "same-origin"}, omit=True)
    assert (browser.signed_out, len(browser.seen), browser.problems) == (False, 2, [])


@pytest.mark.parametrize(("refusal", "is_confirmed"), [("form", True), ("redirect", True), ("401", False)])
async def test_with_no_probe_the_get_that_gave_the_sign_serves_as_one(refusal, is_confirmed):
    browser = Browser(store_of(cookie(value="ended")), App(refusal))
    await browser.go(f"{APP}/inbox")
    assert (browser.signed_out, browser.said) == (is_confirmed, [] if is_confirmed else ["maybe_signed_out"])


@pytest.mark.parametrize(("path", "method"), [("/login", "GET"), ("/inbox", "POST")])
async def test_a_sign_in_page_or_a_write_is_never_repeated_as_a_probe(path, method):
    browser = Browser(store_of(cookie(value="ended")), App("form"))
    await browser.go(APP + path, method=method)
    assert (browser.signed_out, len(browser.seen), browser.said) == (False, 1, ["maybe_signed_out"])


async def test_a_page_that_asks_for_the_password_again_is_no_sign_out():
    browser = Browser(store_of(cookie()), App("redirect"))
    await browser.go(f"{APP}/settings")
    assert (browser.signed_out, browser.problems) == (False, [])


@pytest.mark.threat("probe-as-request")
@pytest.mark.parametrize("target", ["/logout", "https://elsewhere.example.org/"])
async def test_the_probe_follows_no_redirect_that_the_policy_would_not_allow_as_a_read(target):
    browser = Browser(store_of(cookie()), redirect(target))
    assert await browser.injector.is_signed_in(f"{APP}/inbox") is None
    assert {request.url for request in browser.seen} == {f"{APP}/inbox"}


@pytest.mark.threat("probe-as-request")
async def test_signs_that_come_together_share_a_probe_and_a_stream_of_them_is_slowed(monkeypatch):
    browser, waits, sleep = await with_probe(App("401")), [], asyncio.sleep
    await asyncio.gather(*(browser.go(f"{APP}/settings") for _ in range(20)))
    assert len(browser.seen) <= 22
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    monkeypatch.setattr(probing, "INTERVAL", 1000)
    for _ in range(probing.BURST + 1):
        await browser.go(f"{APP}/settings")
    assert max(waits) > 900


async def test_a_single_page_apps_own_call_is_its_probe():
    store, app = store_of(origins=(local(token=SECRET),)), App("401")
    browser = Browser(store, app)
    await browser.go(f"{APP}/me?fields=name", {**FETCH, "authorization": f"Basic {items(browser.state)['token']}"})
    probe = await browser.injector.find_probe([f"{APP}/public"])
    store.update(lambda old: old.advanced(replace(old.login, probe=probe)))
    assert (probe.url, await Browser(store, app).injector.is_signed_in()) == (f"{APP}/me?fields=name", True)
    app.session = "ended"
    assert await Browser(store, app).injector.is_signed_in() is False


async def test_a_401_is_no_sign_while_the_token_can_be_renewed():
    page = Page((server := TokenServer()).store(), server)
    server.access = "expired"
    assert ((await page.call()).status, page.signed_out, len(page.seen), page.problems) == (401, False, 1, [])


async def test_a_cookie_that_the_probes_answer_rotates_is_kept():
    store = store_of(cookie())
    browser = await with_probe(App("form"), store)
    browser.site = response("inbox", headers={"set-cookie": f"sid={NEW}; HttpOnly"})
    assert (await browser.injector.is_signed_in(), stored(store)) == (True, {"sid": NEW})


@pytest.mark.parametrize(
    ("page", "is_form"),
    [
        (FORM, True),
        ('<INPUT id=p\n TYPE="Password" autocomplete="current-password">', True),
        (FORM * 2, False),
        ('<input type="password" autocomplete="new-password">', False),
        (f"<script>show('{FORM}')</script><!-- {FORM} -->", False),
        (f"<![bad {FORM}", False),
    ],
)
def test_what_a_sign_in_form_is(page, is_form):
    assert has_sign_in_form(response(page)) == is_form


@pytest.mark.threat("account-swap")
@pytest.mark.parametrize("returns_by", ["GET", "POST"])
@pytest.mark.parametrize("has_providers_cookie", [True, False])
async def test_a_cookie_that_single_sign_on_renews_is_kept(returns_by, has_providers_cookie):
    provider, on = "https://id.example.com", ("app.example.com", "id.example.com")
    cookies = cookie(same_site="Strict"), cookie("sso", SECRET[::-1], "id.example.com")
    store = store_of(*cookies, on=on, signed_out_patterns=(f"{provider}/authorize",))
    browser, cross_site = Browser(store), {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    await browser.go(site=redirect(f"{provider}/authorize"))
    assert not browser.signed_out
    back = redirect(f"{APP}/callback") if returns_by == "GET" else response(f"<form action={APP}/callback></form>")
    await browser.go(f"{provider}/authorize", cross_site, omit=not has_providers_cookie, site=back)
    assert not browser.signed_out
    await browser.go(
        f"{APP}/callback", cross_site, method=returns_by, omit=True, site=redirect("/", f"sid={NEW}; HttpOnly")
    )
    assert stored(store)["sid"] == (NEW if has_providers_cookie else SECRET)


async def test_a_sign_in_page_for_lack_of_a_right_is_told_but_ends_nothing_while_the_probe_works():
    app = App("redirect")
    browser = await with_probe(app, store_of(cookie(), signed_out_patterns=("/login",)))

    async def site(request):
        return redirect("/login") if request.path == "/staff" else await app(request)

    await browser.go(f"{APP}/staff", site=site)
    assert (browser.signed_out, browser.said) == (False, ["sign_in_page"])
    app.session = "ended"
    await browser.go(f"{APP}/staff")
    assert browser.signed_out


async def test_an_answer_to_a_login_that_has_since_been_replaced_is_not_passed_on():
    store, app = store_of(cookie()), App("form")
    browser = await with_probe(app, store)

    async def overtaken(request):
        app.session = NEW
        store.update(lambda old: Snapshot.first(replace(old.login, cookies=(cookie(value=NEW),))))
        return await app(request)

    await browser.go(f"{APP}/inbox", site=overtaken)
    assert browser.signed_out
    assert ((await browser.go(f"{APP}/inbox", site=app)).body, browser.signed_out) == (b"inbox", False)
