"""Where a stored token is swapped, what is learned, and how a job might turn a learned place against its secret."""

import base64
import gzip
import json

import pytest

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.api_keys import ApiKey, basic_header
from browser_runner_proxy.secrets.learning import Observation, learn, probe_candidates
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.stand_ins import random_text
from tests.support.injectors import APP, SECRET, Browser, SerialisingStore, cookie, items, local, response, sites

pytestmark = pytest.mark.anyio

FORM = {"content-type": "application/x-www-form-urlencoded"}
JSON = {"content-type": "application/json"}
MULTIPART = {"content-type": "multipart/form-data; boundary=b"}
OTHER = "0th3rV4lue9Xk2Lm7Qp5Rs8Tw"
LOGIN = Login(sites("app.example.com", "wiki.example.com"), (cookie(value=OTHER),), (local(k=SECRET),))


def parts(*fields):
    return "".join(f'--b\r\nContent-Disposition: form-data; name="{n}"\r\n\r\n{v}\r\n' for n, v in fields) + "--b--\r\n"


def escaped(text, form="\\u{:04x}"):
    return "".join(form.format(ord(character)) for character in text)


def call(target="/api", headers=None, body=None, method=None):
    """A request in which "@" stands for the token."""

    def with_token(token):
        url = target if "://" in target else APP + target
        fields = Headers((name, text.replace("@", token)) for name, text in (headers or {}).items())
        content = (body or "").replace("@", token).encode()
        return HttpRequest(method or ("POST" if body else "GET"), *parse_url(url.replace("@", token)), fields, content)

    return with_token


def after_seeing(*observations, login=LOGIN):
    store = SerialisingStore(login)
    store.update(lambda old: old.advanced(learn(login, observations)))
    return Browser(store)


async def sent_by(browser, request):
    """What the site would get, as text."""
    request = request(items(browser.state)["k"])
    browser.injector.inspect(request)
    sent = (await browser.injector.prepare(request, credentials=True)).request
    return f"{sent.url} {dict(sent.headers)} {sent.body.decode()}"


@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": "Bearer @"},
        {"Authorization": "@"},
        {"X-Auth-Token": "@"},
        {"Authorization": 'MediaBrowser Client="web", Token="@"'},
        {"Authorization": "Token token=@, user=demo"},
    ],
)
async def test_the_usual_places_need_no_evidence(headers):
    browser = after_seeing()
    [(name, text)] = headers.items()
    assert f"'{name}': '{text.replace('@', SECRET)}'" in await sent_by(browser, call(headers=headers))
    assert browser.problems == []


async def test_a_token_may_be_the_password_of_a_basic_header():
    sent = await sent_by(after_seeing(), lambda token: call(headers={"authorization": basic_header(f"me:{token}")})(""))
    assert basic_header(f"me:{SECRET}") in sent


LOOKUP = '{"query": "query($token: String) { me(token: $token) { name } }", "variables": {"token": "@"}}'
# What the app does, and what a job might make of it.
LEARNED = {
    "header": (
        call(headers={"X-Acme": "@"}),
        [
            call(headers={"X-Acme-Note": "@"}),
            call(headers={"X_Acme": "@"}),
            call(headers={"X-Acme": "see this: @"}),
            call(headers={"X-Acme": "@x"}),
            call("https://wiki.example.com/api", {"X-Acme": "@"}),
            call(headers={"Authorization": 'MediaBrowser Device="@"'}),
            call(headers={"Authorization": 'MediaBrowser Device="a, Token=@"'}),
            call(headers={"Authorization": 'MediaBrowser Device="a\\", Token="@"'}),
        ],
    ),
    "query": (
        call("/api?action=list&token=@"),
        [
            call("/api?action=comment&token=@"),
            call("/api?token=@"),
            call("/api?action=list&action=comment&token=@"),
            call("/api?action=list&text=@"),
            call("/api?action=list&token=@&text=@"),
            call("/api?action=list&token=x@"),
            call("/api?action=list;do=comment&token=@"),
            call("/api?action=list&token=@&_method=POST"),
            call("/api/comments?action=list&token=@"),
            call("/api?action=list&token=@", method="POST"),
            call("/api?action=list&token=@", {"X-HTTP-Method-Override": "POST"}),
            call("/api?action=list&token=@", FORM, "do=comment", method="GET"),
        ],
    ),
    "form": (
        call("/api/info", FORM, "token=@&channel=C1"),
        [
            call("/api/post", FORM, "token=@&channel=C1"),
            call("/api/info?action=post", FORM, "token=@&channel=C1"),
            call("/api/info", FORM, "token=1&token=@"),
            lambda token: call("/api/info", FORM, f"token={escaped(token, '%{:02x}')}&text=%3@")(token),
            call("/api/info", FORM, "text=a%26token=@"),
            call("/api/info", {"content-type": "text/plain"}, "token=@&channel=C1"),
            call("/api/info", {**FORM, "x-amz-target": "Post"}, "token=@&channel=C1"),
        ],
    ),
    "multipart": (
        call("/api/info", MULTIPART, parts(("token", "@"), ("n", "1"))),
        [
            call("/api/info", MULTIPART, parts(('token"; filename="a.txt', "@"))),
            call("/api/info", MULTIPART, parts(("text", 'name="token"\r\n\r\n@'))),
        ],
    ),
    "GraphQL": (
        call("/graphql", JSON, LOOKUP),
        [
            call("/graphql", JSON, LOOKUP.replace("{ me(token:", "{ search(text:")),
            call("/graphql", JSON, LOOKUP.replace('{"query"', '{"operationName": "other", "query"')),
            call("/graphql?query=%7Bx%7D", JSON, LOOKUP),
            call("/graphql", JSON, f"[{LOOKUP}]"),
            lambda token: call("/graphql", JSON, LOOKUP.replace('@"', escaped(token) + '", "@": 1'))(token),
        ],
    ),
    "a field with no telling name": (
        call("/rpc", JSON, '{"call": "whoami", "params": ["@"], "n": 1}'),
        [
            call("/rpc", JSON, '{"call": "comment", "params": ["@"], "n": 1}'),
            call("/rpc", JSON, '{"call": "whoami", "params": ["@"], "n": 1, "also": 7}'),
            call("/rpc", JSON, '{"call": "whoami", "params": ["x", "@"], "n": 1}'),
        ],
    ),
}


@pytest.mark.parametrize("kind", LEARNED)
async def test_a_place_works_once_it_is_learned_and_is_offered_before(kind):
    own, untaught = LEARNED[kind][0], after_seeing()
    assert SECRET not in await sent_by(untaught, own)
    assert untaught.said == ["stand_in_misplaced"] and "localStorage k" in untaught.problems[0].message
    assert untaught.injector.has_misplaced_stand_in(own(items(untaught.state)["k"]))
    confirmed = Browser(SerialisingStore(LOGIN.with_places(untaught.injector.new_places)))
    for browser in (confirmed, after_seeing(Observation(own(SECRET)))):
        real = own(SECRET)
        sent = await sent_by(browser, own)
        assert real.url in sent and real.body.decode() in sent and SECRET in sent
        assert not browser.injector.has_misplaced_stand_in(own(items(browser.state)["k"]))
        assert browser.problems == []


@pytest.mark.threat("learned-place")
@pytest.mark.parametrize(("kind", "number"), [(k, n) for k, (_, tries) in LEARNED.items() for n in range(len(tries))])
async def test_a_learned_place_cannot_be_put_to_another_use(kind, number):
    own, tries = LEARNED[kind]
    browser = after_seeing(Observation(own(SECRET)))
    assert SECRET not in await sent_by(browser, tries[number])
    assert browser.injector.has_misplaced_stand_in(tries[number](items(browser.state)["k"]))


@pytest.mark.threat("learned-place")
async def test_a_place_is_for_one_value_and_never_for_an_httponly_cookie():
    login = Login(LOGIN.sites, LOGIN.cookies, (local(k=SECRET, j=SECRET[::-1]),))
    own = call("/api?token=@")
    browser = after_seeing(Observation(own(SECRET[::-1])), Observation(own(OTHER)), login=login)
    assert SECRET not in await sent_by(browser, own)
    assert OTHER not in await sent_by(browser, lambda _: own(browser.cookies["sid"]))
    assert SECRET[::-1] in await sent_by(browser, lambda _: own(items(browser.state)["j"]))


@pytest.mark.threat("learned-place")
@pytest.mark.parametrize("header", ["User-Agent", "Referer", "X-Request-Id", "X-Forwarded-For", "Accept-Language"])
def test_a_header_that_sites_log_is_never_learned(header):
    assert learn(LOGIN, [Observation(call(headers={header: "@"})(SECRET))]).learned.places == ()


MESSAGES = {
    '{"type": "connection_init", "payload": {"authToken": "@"}}': ['{"type": "chat", "payload": {"authToken": "@"}}'],
    '{"op": 2, "d": {"token": "@"}}': [
        '{"op": 3, "d": {"token": "@"}}',
        '{"op": 2, "d": {"token": "@", "status": "@"}}',
    ],
    '42["auth", "@"]': ['42["say", "@"]', '42/chat,["auth", "@"]'],
    "CONNECT\npasscode:@\n\n\0": ["SEND\npasscode:@\n\n\0", "CONNECT\npasscode:x\n\n@\0"],
}


@pytest.mark.threat("learned-place")
@pytest.mark.parametrize("own", MESSAGES)
async def test_a_websockets_sign_in_message_is_a_place_and_no_other_message_is(own):
    handshake = call("/ws")("")
    browser = after_seeing(Observation(handshake, messages=(own.replace("@", SECRET).encode(),)))
    socket, elsewhere = [await browser.injector.prepare(r, credentials=True) for r in (handshake, call("/chat")(""))]

    def swapped(exchange, text, is_read=False):
        return exchange.swap_message(text.replace("@", items(browser.state)["k"]).encode(), is_read=is_read)

    assert (swapped(socket, own), swapped(socket, "hello")) == (own.replace("@", SECRET).encode(), b"hello")
    assert browser.problems == []
    assert {swapped(elsewhere, own), *(swapped(socket, text) for text in MESSAGES[own])} == {None}
    if '@"}' in own:
        assert swapped(socket, own.replace('@"}', escaped(items(browser.state)["k"]) + '", "@": 1}')) is None
    assert "refused" in {problem.outcome for problem in browser.problems}
    assert items(browser.state)["k"].encode() in swapped(elsewhere, own, is_read=True)


@pytest.mark.parametrize("before", ["", "a", "ab"])
def test_a_stand_in_is_found_in_base64_and_in_a_compressed_body(before):
    browser = after_seeing()
    text = (before + browser.cookies["sid"]).encode()
    for headers, body in (({}, base64.b64encode(text)), ({"content-encoding": "gzip"}, gzip.compress(text))):
        assert browser.injector.has_misplaced_stand_in(browser.request(APP, headers, method="POST", body=body))
    assert not browser.injector.has_misplaced_stand_in(browser.request(method="POST", body=text[:9]))


def test_an_agent_may_show_its_model_a_page_with_a_stand_in_in_it():
    key = ApiKey.parse("KEY=model.example.com", {"KEY": OTHER[::-1]})
    browser = Browser(SerialisingStore(LOGIN), api_keys=[key])
    own = browser.injector.environment()["KEY"]

    def is_refused(body):
        request = call("https://model.example.com/v1", {"authorization": "Bearer @"}, body)(own)
        return browser.injector.has_misplaced_stand_in(request)

    assert (is_refused(browser.cookies["sid"]), is_refused("my key is @")) == (False, True)


async def test_a_readable_value_that_is_sent_as_a_credential_is_reported():
    browser = Browser(SerialisingStore(Login(LOGIN.sites, origins=(local(k="open-sesame"),))))
    await sent_by(browser, call(headers={"authorization": "Bearer @"}))
    [problem] = browser.problems
    assert (problem.kind, problem.fix) == ("readable_credential", "To keep it outside: --shield k")


def test_what_is_sent_as_a_credential_and_what_is_only_served():
    login = Login(LOGIN.sites, (cookie("ws", OTHER),), (local(k="open-sesame", z=SECRET, team=SECRET[::-1]),))
    page = response(f"<a href=/w/{OTHER}>{SECRET} {SECRET[::-1]}</a>", headers={"content-type": "text/html"})
    headers = {"authorization": "Bearer open-sesame", "x-inbox": SECRET, "x-team-id": SECRET[::-1]}
    seen = [Observation(call("/home")(""), page), Observation(call(headers={**headers, "cookie": f"ws={OTHER}"})(""))]
    learned = learn(login, seen).learned
    assert learned.sent == {"localStorage k"}
    assert learned.served == {"cookie ws", "localStorage team"}
    assert [(place.value, place.field) for place in learned.places] == [("localStorage z", "x-inbox")]
    assert probe_candidates(login, seen) == [f"{APP}/home"]


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_whatever_hands_the_page_its_token_is_learned_and_its_replies_are_shielded(method):
    issue, use = call("/api/session", method=method), call("/events?t=@")
    seen = [Observation(issue(""), response({"x": SECRET[::-1], "plan": "pro"})), Observation(use(SECRET[::-1]))]
    seen.append(Observation(call(headers={"authorization": "Bearer @"})(SECRET[::-1])))
    browser, fresh = after_seeing(*seen), OTHER[::-1]
    answer = await browser.go(f"{APP}/api/session", {}, method=method, site=response({"x": fresh, "plan": "pro"}))
    shown = json.loads(answer.body)
    assert shown["x"] != fresh and shown["plan"] == "pro"
    assert f"/events?t={fresh}" in await sent_by(browser, lambda _: use(shown["x"]))
    for path in ("/api/session?type=x", "/api/session/", "/api/%73ession", "//API/session.json", "/api/session;a"):
        answer = await browser.go(APP + path, {}, site=response({"x": random_text(30) + "z" * 9, "sessionId": "7"}))
        assert b"z" * 9 not in answer.body and json.loads(answer.body)["sessionId"] == "7"
    await browser.go(APP, {"cookie": f'comment_author={{"token":"{shown["x"]}"}}; back=/?token={shown["x"]}'})
    assert fresh not in browser.sent_cookies and any("into a cookie" in p.message for p in browser.problems)


@pytest.mark.parametrize(
    "refresh",
    [
        call("/auth/renew", JSON, '{"token": "@", "device": "d1"}'),
        call("/auth/refresh", {"authorization": "Bearer @"}, method="POST"),
        call("/graphql", JSON, '{"query": "mutation R { renew }", "variables": {"refreshToken": "@"}}'),
    ],
)
async def test_an_apps_own_refresh_is_learned_and_brokered(refresh):
    first, second = ({"access": f"{SECRET}{n}a", "refresh": f"{OTHER}{n}r"} for n in "12")
    login = Login(LOGIN.sites, origins=(local(**first),))
    store = SerialisingStore(learn(login, [Observation(refresh(OTHER[::-1]), response(first))]))
    browser = Browser(store, response(second))
    request = refresh(items(browser.state)["refresh"])
    assert browser.injector.is_token_refresh(request)
    answer = (await browser.injector.prepare(request, credentials=True)).reply
    assert first["refresh"] in f"{browser.seen[-1].body}{list(browser.seen[-1].headers)}"
    assert (json.loads(answer.body), store.read().login.origins[0].local_storage) == (items(browser.state), second)
    other = call("/graphql", JSON, '{"query": "mutation { say }", "variables": {"refreshToken": "@"}}')
    assert browser.injector.has_misplaced_stand_in(other(items(browser.state)["refresh"]))


def test_a_sign_in_with_a_password_never_counts_as_a_refresh():
    sign_in = call("/api/login", JSON, '{"user": "demo", "password": "hunter2"}')("")
    browser = after_seeing(
        Observation(sign_in, response({"token": SECRET})),
        login=Login(LOGIN.sites, LOGIN.cookies, (local(token=SECRET),)),
    )
    assert not browser.injector.is_token_refresh(browser.request(sign_in.url, JSON, method="POST", body=sign_in.body))


@pytest.mark.threat("refresh-as-post")
def test_a_refresh_on_an_rpc_url_is_no_way_to_make_another_call():
    def rpc(name):
        return call("/rpc", JSON, f'{{"call": "{name}", "refresh_token": "@"}}')

    login = Login(LOGIN.sites, origins=(local(refresh_token=SECRET),))
    browser = after_seeing(Observation(rpc("renew")(OTHER), response({"refresh_token": SECRET})), login=login)
    own, other = (rpc(name)(items(browser.state)["refresh_token"]) for name in ("renew", "deleteAccount"))
    assert [browser.injector.is_token_refresh(request) for request in (own, other)] == [True, False]
    assert browser.injector.has_misplaced_stand_in(other)


@pytest.mark.parametrize(
    "text", [base64.b64encode(b'{"u":"alice","p":"hunter2!x"}').decode(), "u=alice&p=2", "abc1234"]
)
async def test_text_that_is_sent_whole_as_a_credential_is_one_secret(text):
    own = call(headers={"authorization": "Bearer @"})
    browser = after_seeing(Observation(own(text)), login=Login(LOGIN.sites, origins=(local(k=text),)))
    assert items(browser.state)["k"] != text and text in await sent_by(browser, own)


async def test_an_unexplained_value_is_scrubbed_once_it_goes_as_a_credential():
    browser = after_seeing()
    assert (await browser.go(site=response(SECRET))).body.decode() == SECRET
    answer = await browser.go(APP, {"authorization": f"Bearer {items(browser.state)['k']}"})
    assert answer.body.decode() == items(browser.state)["k"]


@pytest.mark.parametrize("is_also_a_bearer", [False, True])
def test_a_token_that_the_site_writes_into_its_forms_is_an_anti_csrf_token(is_also_a_bearer):
    page = response(f'<form><input type="hidden" name="token" value="{SECRET}"></form>')
    post = call("/index.php", FORM | ({"authorization": "Bearer @"} if is_also_a_bearer else {}), "token=@")(SECRET)
    seen = Observation(call("/index.php")(""), page), Observation(post, response({"token": SECRET}))
    browser = after_seeing(*seen, login=Login(LOGIN.sites, LOGIN.cookies, (local(token=SECRET),)))
    assert (items(browser.state)["token"] == SECRET) != is_also_a_bearer


async def test_a_place_outlasts_a_renewal_during_the_sign_in():
    own, first = call("/lookup", JSON, '{"idToken": "@"}'), random_text(40)
    seen = [
        Observation(call("/in", JSON, '{"password": "pw"}')(""), response({"idToken": first})),
        Observation(own(first)),
        Observation(
            call("/token", FORM, "grant_type=refresh_token&refresh_token=r")(""), response({"access_token": SECRET})
        ),
    ]
    assert SECRET in await sent_by(after_seeing(*seen), own)


async def test_a_refresh_at_an_unknown_url_is_told_with_the_option_that_names_it():
    browser = Browser(SerialisingStore(Login(LOGIN.sites, origins=(local(refresh_token=SECRET),))))
    body = json.dumps(items(browser.state))
    await browser.go(f"{APP}/session/refresh", JSON, method="POST", body=body)
    [problem] = browser.problems
    assert problem.fix.endswith(f"--token-endpoint {APP}/session/refresh") and browser.seen[-1].body == body.encode()
    assert [endpoint.url for endpoint in browser.injector.new_token_endpoints] == [f"{APP}/session/refresh"]
