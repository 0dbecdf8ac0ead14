"""Tokens that a site issues at a URL that no sign-in has shown."""

import json
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_proxy.http import Headers
from browser_runner_proxy.secrets.login import Learned, TokenEndpoint
from browser_runner_proxy.secrets.oauth.new_tokens import MAX_IN_ONE_ANSWER
from browser_runner_proxy.secrets.scrubbing.codings import Withheld
from tests.support.injectors import APP, SECRET, Browser, cookie, jwt, local, response, store_of
from tests.support.strategies import cut_at

pytestmark = pytest.mark.anyio

JSON = {"content-type": "application/json"}
NEW = "N3wT0k/n9Xk2Lm7Qp5Rs8Tw="
RENEWED, OF_ANOTHER_KIND = jwt(exp=2), jwt(room="a")
UUID = "3f2b8c1e-7a4d-4e9b-a1c6-5d8e2f0b9a47"
SIGN_IN = TokenEndpoint(f"{APP}/graphql", False, keys=("data.enter.pass",), binding="other")


def signed_in(**more):
    return Browser(store_of(cookie(), origins=(local(token=jwt(exp=1)),), **more))


async def ask(browser, path, reply, query=None):
    call = {"method": "POST", "body": json.dumps({"query": query})} if query else {}
    site = response(json.dumps(reply).replace("/", "\\/"), headers=JSON)
    return json.loads((await browser.go(APP + path, JSON, site=site, **call)).body)


@pytest.mark.threat("secret-dump")
@pytest.mark.parametrize(
    ("path", "key", "token", "query"),
    [
        ("/api/me", "access_token", NEW, None),
        ("/api/me", "githubAccessToken", NEW, None),
        ("/api/integrations", "slack_bot_access_token", NEW, None),
        ("/api/me", "sharepointAccessToken", NEW, None),
        ("/api/me", "embeddings_access_token", NEW, None),
        ("/api/me", "googleIdToken", OF_ANOTHER_KIND, None),
        ("/api/me", "idToken", OF_ANOTHER_KIND, None),
        ("/api/auth/session", "token", NEW, None),
        ("/api/v1/token/refresh/", "access", NEW, None),
        ("/oauth2/token", "access_token", UUID, None),
        ("/shop/sign_in.json", "authToken", NEW, None),
        ("/rpc", "result", RENEWED, None),
        ("/graphql", "x", NEW, "{ me { x: accessToken } }"),
        ("/graphql", "x" * 99, NEW, f"{{ me {{ ...f }} }} fragment f on Me {{ {'x' * 99} #a: b\n, : accessToken }}"),
        ("/graphql", "x", NEW, "mutation { y: tokenCreate { x: token } }"),
        ("/graphql", "x", NEW, "mutation { y: enter { x: pass } }"),
    ],
    ids=range(16),
)
async def test_a_new_token_stays_outside_and_works(path, key, token, query):
    browser = signed_in(learned=Learned(token_endpoints=(SIGN_IN,)))
    answer = await ask(browser, path, {"y": {key: token, "name": "Ann"}}, query)
    assert token[-16:] not in answer["y"][key] and answer["y"]["name"] == "Ann"
    assert browser.said == ["secret_replaced"]
    for url, is_sent in ((APP, True), ("https://other.example.com", False)):
        await browser.go(url, {"authorization": f"Bearer {answer['y'][key]}"}, site=response())
        assert (browser.seen[-1].headers.get("authorization") == f"Bearer {token}") == is_sent


@pytest.mark.parametrize(
    ("path", "reply", "query"),
    [
        ("/api/invitations/7", {"token": NEW, "room": OF_ANOTHER_KIND, "id": NEW}, None),
        ("/api/csrf-token", {"token": NEW}, None),
        ("/api/session", {"csrfToken": NEW, "nextPageToken": NEW, "token_type": "bearer"}, None),
        ("/locales/de.json", {"refreshToken": "Aktualisierungstoken", "accessToken": "Jeton d'accès"}, None),
        ("/graphql", {"checkout": {"x": NEW, "pass": NEW}}, "{ checkout { x: token pass } }"),
        ("/graphql", {"token": NEW}, "{ me { lastLogin { at } } createInviteToken { token } }"),
        ("/api/files", [{"access_token": UUID}, {"accessToken": UUID.replace("-", "")}, {"access": NEW}], None),
        ("/api/files/1", {"downloadAccessToken": NEW, "androidToken": NEW, "lastRefresh": NEW}, None),
        ("/api/files/1", {"fileAccessToken": NEW, "deviceIdToken": NEW, "androidToken": OF_ANOTHER_KIND}, None),
        ("/api/files", {"shared_access_token": NEW, "nextPageAccessToken": NEW}, None),
        ("/api/session", {"formToken": NEW, "uploadToken": NEW, "deltaToken": NEW, "skipToken": NEW}, None),
        *(
            (f"/api/{path}", {"token": NEW}, None)
            for path in ("upload-token", "uploads/token", "createUploadSession", "feed/refresh", "renewals", "logins")
        ),
    ],
    ids=range(17),
)
async def test_other_data_is_left_as_it_is(path, reply, query):
    browser = signed_in(learned=Learned(token_endpoints=(SIGN_IN,)))
    assert (await ask(browser, path, reply, query), browser.problems) == (reply, [])


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/a.json", {"content-disposition": "attachment"}),
        ("/a.json", {"content-disposition": "inline; filename=a.json"}),
        ("/login?response_type=code", {"content-type": "text/html"}),
    ],
)
async def test_a_file_or_a_sign_in_page_is_left_as_it_is(path, headers):
    site = response({"access_token": NEW, "token": NEW}, headers=JSON | headers)
    assert (await signed_in().go(APP + path, site=site)).body == site.body


async def test_each_key_that_got_a_stand_in_is_named_once():
    browser = signed_in()
    await ask(browser, "/me", [{"accessToken": f"{NEW}{n}", "idToken": f"{n}{NEW}"} for n in range(3)])
    assert [problem.fix.split()[-1] for problem in browser.problems] == ["reply.accessToken", "reply.idToken"]


async def test_a_planted_token_hides_nothing_in_the_audit_log():
    browser, path = signed_in(), f"projects/{UUID}/delete"
    planted = (await ask(browser, "/echo", {"access_token": path}))["access_token"]
    assert browser.injector.conceal(f"/{path}/{planted}", "*") == f"/{path}/*"


async def test_the_operator_is_told_how_to_get_a_token_that_is_not_the_logins():
    browser, reply = signed_in(), {"accessToken": NEW}
    await ask(browser, "/map", reply)
    await ask(browser, "/me", {"accessToken": RENEWED})
    assert [problem.fix and problem.fix.split(": ")[1] for problem in browser.problems] == [
        "--readable reply.accessToken",
        None,
    ]
    assert await ask(signed_in(readable={"reply.accessToken"}), "/map", reply) == reply


@pytest.mark.threat("secret-dump")
async def test_the_implicit_grant():
    browser, fragment = signed_in(), urlencode({"access_token": NEW, "state": SECRET[::-1]})
    answer = await browser.go(site=response(status=302, headers={"location": f"{APP}/back#{fragment}"}))
    token, state = answer.headers.get("location").removeprefix(f"{APP}/back#access_token=").split("&state=")
    await browser.go(APP, {"authorization": f"Bearer {token}"}, site=response())
    assert NEW[:6] not in token and state == SECRET[::-1]
    assert browser.seen[-1].headers.get("authorization") == f"Bearer {NEW}"
    page = response(f'<script>post({{"access_token":"{NEW}"}})</script>', headers={"content-type": "text/html"})
    assert NEW.encode() not in (await browser.go(f"{APP}/authorize?response_type=token", site=page)).body


async def test_in_a_websocket_message():
    browser = signed_in()
    socket = await browser.injector.prepare(browser.request(), credentials=True)
    socket.head(101, Headers())
    text = json.dumps({"access_token": NEW}).encode()
    assert NEW.encode() not in socket.scrub_message(text)
    assert socket.scrub_message(b"\x00\x2c" + text) == b"\x00\x2c" + text


@pytest.mark.threat("refresh-as-post")
async def test_a_url_that_showed_a_refresh_token_does_not_become_a_token_endpoint():
    browser = signed_in(token_endpoint=f"{APP}/token")
    body = json.dumps(await ask(browser, "/notes", {"refresh_token": UUID}))
    notes, endpoint = (browser.request(APP + path, JSON, method="POST", body=body) for path in ("/notes", "/token"))
    assert not browser.injector.is_token_refresh(notes) and browser.injector.has_misplaced_stand_in(notes)
    assert browser.injector.is_token_refresh(endpoint)


@pytest.mark.threat("scrubber-oracle")
async def test_a_planted_token_tests_no_guess_at_a_part_of_a_secret():
    browser = signed_in()
    planted = (await ask(browser, "/echo", {"access_token": NEW + SECRET[0]}))["access_token"]
    answer = await browser.go(APP, {"authorization": f"Bearer {planted}"}, site=response(NEW + SECRET))
    assert answer.body.decode() == NEW + browser.cookies["sid"]


async def test_too_many_tokens_are_withheld():
    with pytest.raises(Withheld, match="too many"):
        await ask(signed_in(), "/all", [{"access_token": f"{NEW}{n}"} for n in range(MAX_IN_ONE_ANSWER + 1)])


KEYS = st.sampled_from(["access_token", "refreshToken", "id", "", '"', "é" * 70])
DOCUMENTS = st.recursive(
    st.sampled_from([SECRET[::-1], "short", '": "', "\\" * 20, "x" * 300, 1]),
    lambda inner: st.dictionaries(KEYS, inner | st.just(RENEWED)) | st.lists(inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=40)
@given(DOCUMENTS, st.sampled_from([None, 2]), st.lists(st.integers(0, 400)))
async def test_any_json_stays_json_without_its_tokens_however_it_is_split(document, indent, cuts):
    browser, data = signed_in(), json.dumps({"a": document, "id_token": NEW}, indent=indent).encode()

    async def shown(cuts):
        exchange = await browser.injector.prepare(browser.request(), credentials=True)
        exchange.head(200, Headers(JSON.items()))
        chunks = cut_at(data, cuts)
        return b"".join(b"".join(exchange.body(chunk)) + exchange.pause() for chunk in chunks) + exchange.end()

    whole = await shown([])
    assert await shown(cuts) == whole and json.loads(whole).keys() == {"a", "id_token"}
    assert NEW.encode() not in whole and RENEWED[-43:].encode() not in whole
