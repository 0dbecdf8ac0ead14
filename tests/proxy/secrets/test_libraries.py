"""Logins in the shapes of the common sign-in libraries."""

import base64
import json
from urllib.parse import quote, unquote, urlencode

import pytest

from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.login import Login, OriginStorage
from browser_runner_proxy.secrets.stand_ins import random_text
from browser_runner_proxy.secrets.store import Snapshot
from tests.support.injectors import (
    APP,
    SECRET,
    Browser,
    SerialisingStore,
    cookie,
    items,
    jwt,
    local,
    response,
    sites,
    stored,
)

pytestmark = pytest.mark.anyio

FORM = {"content-type": "application/x-www-form-urlencoded"}
JSON = {"content-type": "application/json"}
USER = "3f2b8c1e-7d4a-4e9b-a1c6-5b0d9e8f7a21"


def signed_in(*hosts, cookies=(), storage=None, **more):
    hosts = ("app.example.com", *hosts)
    store = SerialisingStore(Login(sites(*hosts), tuple(cookies), (storage,) if storage else (), **more))
    return store, Browser(store, allow=hosts)


async def renew(browser, url, headers, body, reply):
    """A refresh, which must need no rule. Gives what the page is answered."""
    body = body if isinstance(body, str) else json.dumps(body)
    assert browser.injector.is_token_refresh(browser.request(url, headers, method="POST", body=body))
    site = reply if not isinstance(reply, dict) else response(reply)
    return json.loads((await browser.go(url, headers, method="POST", body=body, site=site)).body)


async def bearer_sent(browser, token):
    await browser.go(f"{APP}/api", {"authorization": f"Bearer {token}"}, site=response())
    return browser.seen[-1].headers.get("authorization").removeprefix("Bearer ")


def none_in(held, *secrets):
    return not any(secret.rpartition(".")[2] in json.dumps(held) for secret in secrets)


def obstacles(store):
    return {obstacle.name: obstacle.choice for obstacle in describe(store.read().login).obstacles}


SUPABASE = "https://ref.supabase.example/auth/v1"


def supabase_session():
    user = {"id": USER, "aud": "authenticated", "email": "a@example.com", "bio": "words " * 600}
    return {"access_token": jwt(iss=SUPABASE), "token_type": "bearer", "refresh_token": random_text(12), "user": user}


async def test_supabase():
    old, new = supabase_session(), supabase_session()
    store, browser = signed_in("ref.supabase.example", storage=local(**{"sb-ref-auth-token": json.dumps(old)}))
    held = json.loads(items(browser.state)["sb-ref-auth-token"])
    url = f"{SUPABASE}/token?grant_type=refresh_token"
    shown = await renew(browser, url, JSON, {"refresh_token": held["refresh_token"]}, new)
    assert json.loads(browser.seen[-1].body) == {"refresh_token": old["refresh_token"]}
    assert held["user"] == shown["user"] == old["user"] and obstacles(store) == {}
    assert none_in([held, shown], *(each[key] for each in (old, new) for key in ("access_token", "refresh_token")))
    assert json.loads(store.read().login.origins[0].local_storage["sb-ref-auth-token"]) == new


def in_chunks(session):
    text = "base64-" + base64.urlsafe_b64encode(json.dumps(session).encode()).decode().rstrip("=")
    return {f"sb-ref-auth-token.{n}": text[at : at + 3180] for n, at in enumerate(range(0, len(text), 3180))}


def from_chunks(cookies):
    pairs = dict(pair.split("=") for pair in cookies.split("; ")) if isinstance(cookies, str) else cookies
    return json.loads(base64.urlsafe_b64decode("".join(text for _, text in sorted(pairs.items()))[7:] + "=="))


def as_header(chunks):
    return {"cookie": "; ".join(map("=".join, chunks.items()))}


@pytest.fixture
def supabase_cookies():
    old = supabase_session()
    cookies = [cookie(name, text, http_only=False) for name, text in in_chunks(old).items()]
    return old, *signed_in("ref.supabase.example", cookies=cookies)


async def test_supabase_in_cookies(supabase_cookies):
    (old, store, browser), new = supabase_cookies, supabase_session()
    held = from_chunks(browser.cookies)
    await browser.go()
    assert from_chunks(browser.sent_cookies) == old and none_in(held, old["access_token"], old["refresh_token"])
    url = f"{SUPABASE}/token?grant_type=refresh_token"
    shown = await renew(browser, url, JSON, {"refresh_token": held["refresh_token"]}, new)
    assert from_chunks(stored(store)) == new

    # The page writes its cookie anew, and then the server's own middleware renews it.
    newest = supabase_session()
    lines = [("set-cookie", f"{name}={text}; Path=/") for name, text in in_chunks(newest).items()]
    page = response(newest["refresh_token"], headers=lines)
    answer = await browser.go(APP, as_header(in_chunks({**shown, "expires_at": 7})), site=page)
    assert from_chunks(browser.sent_cookies) == {**new, "expires_at": 7}
    assert from_chunks(stored(store)) == newest
    assert answer.body.decode() == from_chunks(browser.cookies)["refresh_token"] == held["refresh_token"]
    assert await bearer_sent(browser, held["access_token"]) == newest["access_token"]


@pytest.mark.threat("secret-publish")
@pytest.mark.parametrize("moved_to", ["name", "token", "access_token"])
async def test_a_token_in_a_scripts_cookie_is_swapped_only_at_its_own_leaf(supabase_cookies, moved_to):
    old, _, browser = supabase_cookies
    held = from_chunks(browser.cookies)
    await browser.go(APP, as_header(in_chunks({moved_to: held["refresh_token"], "user": held})))
    assert none_in(from_chunks(browser.sent_cookies), old["access_token"], old["refresh_token"])


@pytest.mark.threat("secret-publish")
@pytest.mark.parametrize(("note", "is_swapped"), [("hello", True), (", shown=", False)])
async def test_a_scripts_cookie_cannot_hide_another_cookie_around_its_token(note, is_swapped):
    _, browser = signed_in(cookies=[cookie("me", f'{{"token":"{SECRET}"}}', http_only=False)])
    await browser.go(APP, {"cookie": f'me={{"note":"{note}",{browser.cookies["me"][1:]}'})
    assert (SECRET in (browser.sent_cookies or "")) == is_swapped


async def test_auth_js_keeps_its_own_url_in_its_pages():
    cookies = [cookie("authjs.callback-url", quote(APP, safe="")), cookie("authjs.session-token")]
    _, browser = signed_in(cookies=cookies)
    answer = await browser.go(site=response(f"{APP} {SECRET}", 302, {"location": APP}))
    assert (answer.body.decode(), answer.headers.get("location")) == (
        f"{APP} {browser.cookies['authjs.session-token']}",
        APP,
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("auth0.Xy7.is.authenticated", "true"),
        ("grafana_session_expiry", "1798884000"),
        ("KEYCLOAK_SESSION", f"demo/{USER}/{USER}"),
        ("KEYCLOAK_SESSION", '"n4bQgYhMfWWaL-qgxVrQFaO_TxsrC4Is0V1sFbDwCgg"'),
        ("__client_uat", "1798884000"),
    ],
)
def test_cookies_that_libraries_read_are_real(name, value):
    assert signed_in(cookies=[cookie(name, value, http_only=False)])[1].cookies == {name: value}


async def test_firebase():
    key, issuer = "AIza" + random_text(35), "https://securetoken.google.com/demo"
    tokens, new = {"refreshToken": random_text(180), "accessToken": jwt(iss=issuer)}, jwt(iss=issuer)
    user = {"uid": random_text(28), "apiKey": key, "stsTokenManager": tokens, "appName": "[DEFAULT]"}
    records = [{"value": {"fbase_key": f"firebase:authUser:{key}:[DEFAULT]", "value": user}}]
    database = {"name": "firebaseLocalStorageDb", "stores": [{"name": "firebaseLocalStorage", "records": records}]}
    storage = OriginStorage(parse_url(APP)[0], {}, (database,))
    assert obstacles(signed_in(storage=storage)[0]).keys() == {
        "identitytoolkit.googleapis.com",
        "securetoken.googleapis.com",
    }
    store, browser = signed_in("identitytoolkit.googleapis.com", "securetoken.googleapis.com", storage=storage)
    held = browser.state["origins"][0]["indexedDB"][0]["stores"][0]["records"][0]["value"]["value"]
    assert held == {**user, "stsTokenManager": held["stsTokenManager"]} and none_in(held, *tokens.values())

    form = urlencode({"grant_type": "refresh_token", "refresh_token": held["stsTokenManager"]["refreshToken"]})
    reply = {"access_token": new, "id_token": new, "expires_in": "3600", "refresh_token": tokens["refreshToken"]}
    shown = await renew(browser, f"https://securetoken.googleapis.com/v1/token?key={key}", FORM, form, reply)
    accounts, body = "https://identitytoolkit.googleapis.com/v1/accounts", {"idToken": shown["access_token"]}
    await renew(browser, f"{accounts}:lookup?key={key}", JSON, body, {})
    assert json.loads(browser.seen[-1].body) == {"idToken": new} and none_in(shown, new) and obstacles(store) == {}
    delete = browser.request(f"{accounts}:delete?key={key}", JSON, method="POST", body=json.dumps(body))
    assert browser.injector.has_misplaced_stand_in(delete) and not browser.injector.is_token_refresh(delete)


@pytest.mark.parametrize(
    ("action", "body"),
    [
        (
            "InitiateAuth",
            '{"AuthFlow": "REFRESH_TOKEN_AUTH", "AuthParameters": {"REFRESH_TOKEN": "@", "DEVICE_KEY": null}}',
        ),
        ("GetTokensFromRefreshToken", '{"ClientId": "c1", "RefreshToken": "@"}'),
    ],
)
async def test_cognito(action, body):
    host, prefix = "cognito-idp.eu-west-1.amazonaws.com", "CognitoIdentityServiceProvider.c1.demo"
    old = {"accessToken": jwt(iss=f"https://{host}/pool"), "idToken": jwt(), "refreshToken": random_text(300)}
    store, browser = signed_in(host, storage=local(**{f"{prefix}.{key}": text for key, text in old.items()}))
    headers = {
        "content-type": "application/x-amz-json-1.1",
        "x-amz-target": f"AWSCognitoIdentityProviderService.{action}",
    }
    new, own = (
        {"AccessToken": jwt(), "IdToken": jwt()},
        body.replace("@", items(browser.state)[f"{prefix}.refreshToken"]),
    )
    shown = await renew(
        browser, f"https://{host}/", headers, own, {"AuthenticationResult": {**new, "TokenType": "Bearer"}}
    )
    assert json.loads(browser.seen[-1].body) == json.loads(body.replace("@", old["refreshToken"]))
    assert browser.seen[-1].headers.get("content-type") == headers["content-type"] and none_in(shown, *new.values())
    assert store.read().login.origins[0].local_storage[f"{prefix}.idToken"] == new["IdToken"]
    other = {**headers, "x-amz-target": "AWSCognitoIdentityProviderService.SignUp"}
    assert browser.injector.has_misplaced_stand_in(browser.request(f"https://{host}/", other, method="POST", body=own))


@pytest.mark.parametrize("new_token", [jwt, lambda aud: random_text(60)], ids=["JWT", "opaque"])
async def test_msal_with_two_audiences(new_token):
    host, home = "login.microsoftonline.com", f"{USER}.{USER}"
    mail, files = new_token(aud="mail"), new_token(aud="files")
    secrets = {"AccessToken": mail, "RefreshToken": random_text(90), "IdToken": jwt(iss=f"https://{host}/t1/v2.0")}
    entries = {
        f"{home}-{kind.lower()}-c1": json.dumps(
            {"credentialType": kind, "secret": text, "homeAccountId": home, "target": "mail.read"}
        )
        for kind, text in secrets.items()
    }
    index = json.dumps({"accessToken": [f"{home}-accesstoken-c1"], "refreshToken": [f"{home}-refreshtoken-c1"]})
    _, browser = signed_in(
        host, storage=OriginStorage(parse_url(APP)[0], session_storage={**entries, "msal.token.keys.c1": index})
    )
    held = {item["name"]: json.loads(item["value"]) for item in browser.state["origins"][0]["sessionStorage"]}
    assert held["msal.token.keys.c1"] == json.loads(index) and none_in(held, *secrets.values())

    async def ask(scope, reply):
        fields = {"grant_type": "refresh_token", "scope": f"{scope} openid", "X-AnchorMailbox": f"Oid:{USER}"}
        form = urlencode({**fields, "refresh_token": held[f"{home}-refreshtoken-c1"]["secret"]})
        return await renew(browser, f"https://{host}/common/oauth2/v2.0/token", FORM, form, reply)

    await ask("admin.all", response({"error": "invalid_grant", "suberror": "consent_required"}, 400))
    assert not browser.signed_out
    info = base64.urlsafe_b64encode(json.dumps({"uid": USER, "utid": USER}).encode()).decode()
    shown = await ask("files.read", {"access_token": files, "client_info": info})
    assert shown["client_info"] == info and await bearer_sent(browser, shown["access_token"]) == files
    assert await bearer_sent(browser, held[f"{home}-accesstoken-c1"]["secret"]) == mail
    await ask("mail.read", response({"error": "invalid_grant"}, 400))
    assert browser.signed_out


def test_msals_encrypted_cache_stays_outside_and_is_named():
    key = cookie("msal.cache.encryption", quote(json.dumps({"id": USER, "key": SECRET})), http_only=False)
    store, browser = signed_in(cookies=[key])
    assert json.loads(unquote(browser.cookies[key.name]))["key"] != SECRET
    assert "sessionStorage" in obstacles(store)["cookie msal.cache.encryption.key"]


async def test_okta_is_named_and_with_the_operators_choice_keeps_its_refresh_token_outside():
    issuer = "https://demo.okta.com/oauth2/default"
    old = {"idToken": jwt(iss=issuer), "accessToken": jwt(iss=issuer), "refreshToken": random_text(43)}
    storage = local(**{"okta-token-storage": json.dumps({kind: {kind: text} for kind, text in old.items()})})
    names = {choice.split()[1] for choice in obstacles(signed_in("demo.okta.com", storage=storage)[0]).values()}
    store, browser = signed_in("demo.okta.com", storage=storage, readable=frozenset(names))
    held = json.loads(items(browser.state)["okta-token-storage"])["refreshToken"]["refreshToken"]
    new = {"id_token": jwt(iss=issuer), "access_token": jwt(), "refresh_token": random_text(43)}
    shown = await renew(browser, f"{issuer}/v1/token", FORM, f"grant_type=refresh_token&refresh_token={held}", new)
    assert shown == {**new, "refresh_token": held} and held != old["refreshToken"]
    assert (len(names), obstacles(store)) == (2, {})


async def test_clerk():
    api, session = "https://clerk.example.com", f"sess_{random_text(27)}"
    old, listed, new = (jwt(iss=api, sid=session) for _ in range(3))
    cookies = [cookie("__session", old, http_only=False), cookie("__client", jwt(), "clerk.example.com")]
    _, browser = signed_in("clerk.example.com", cookies=cookies)
    client = {"last_active_session_id": session, "sessions": [{"id": session, "last_active_token": {"jwt": listed}}]}
    answer = json.loads((await browser.go(f"{api}/v1/client", site=response(client))).body)
    assert answer["sessions"][0]["id"] == answer["last_active_session_id"] == session
    url = f"{api}/v1/client/sessions/{session}/tokens?__clerk_api_version=2025-04-10&_clerk_js_version=5"
    shown = await renew(browser, url, FORM, "organization_id=", {"object": "token", "jwt": new})
    assert none_in([browser.state, answer, shown], old, listed, new)
    for fake, real in ((answer["sessions"][0]["last_active_token"]["jwt"], listed), (shown["jwt"], new)):
        await browser.go(APP, {"cookie": f"__session={fake}"}, site=response())
        assert (browser.sent_cookies, await bearer_sent(browser, fake)) == (f"__session={real}", real)


async def test_a_cookie_that_the_page_hashes_is_named():
    store, browser = signed_in(cookies=[cookie("SAPISID", http_only=False)])
    assert obstacles(store)["cookie SAPISID"].startswith("--readable SAPISID")
    await browser.go(APP, {"authorization": "SAPISIDHASH 1_abc"}, site=response(status=403))
    [problem] = browser.problems
    assert problem.kind == "computed_credential" and "SAPISID" in problem.message and "session check" in problem.fix


@pytest.mark.threat("refresh-as-post")
async def test_a_job_cannot_add_a_token_endpoint_by_storing_a_jwt():
    store, browser = signed_in(storage=local(refresh_token=SECRET))
    planted = local(**items(browser.state), access_token=jwt(iss=f"{APP}/comments/auth/v1"))
    browser.injector.save_storage({"origins": [planted.to_playwright()]})
    assert "access_token" in store.read().login.origins[0].local_storage
    assert store.read().token_endpoints == ()
    assert items(Browser(store).injector.storage_state(as_signed_in=True)).keys() == {"refresh_token"}


@pytest.mark.parametrize("was_saved", [False, True])
def test_a_login_of_format_1_gets_its_librarys_endpoint_unless_a_job_has_saved_its_storage(was_saved):
    storage = local(auth=json.dumps(supabase_session())).to_playwright()
    login = {"sites": ["app.example.com"], "cookies": [], "origins": [storage], "readable": [], "signed_out": "/in"}
    login |= {"user_agent": None, "token_endpoint": None}
    data = {"format": 1, "login": login, "version": {"sign_in": "a", "generation": 1}, "grants": {}}
    snapshot = Snapshot.from_bytes(json.dumps({**data, "changed": [[f"storage of {APP}", 1]] * was_saved}).encode())
    assert [endpoint.url for endpoint in snapshot.token_endpoints] == ([] if was_saved else [f"{SUPABASE}/token"])
    assert Snapshot.from_bytes(snapshot.to_bytes()) == snapshot and snapshot.login.signed_out_patterns == ("/in",)
