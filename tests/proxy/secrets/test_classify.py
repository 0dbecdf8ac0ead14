import base64
import json
import random
import string
import uuid
from urllib.parse import quote, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.login import Learned, Login, OriginStorage
from browser_runner_proxy.secrets.values.classify import values_of
from browser_runner_proxy.secrets.values.guesses import is_opaque
from browser_runner_proxy.secrets.values.leaves import Leaf, map_text
from tests.support.injectors import APP, SECRET, Browser, cookie, items, jwt, local, sites, store_of

ID = "3f2b8c1e-7d4a-4e9b-a1c6-5b0d9e8f7a21"
REAL, STAND_IN, SCRUBBED = (False, False), (True, False), (True, True)


def treatment(*cookies, **more):
    [value] = values_of(Login(sites("app.example.com"), cookies, **more))
    return value.shielded, value.scrubbed


@pytest.mark.threat("secret-dump")
@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        *((name, SECRET, SCRUBBED) for name in ("apiKey", "sessionId", "sid", "auth", "secret", "token_v2", "refresh")),
        ("prefect-password", "YWxpY2U6VGVzdC1wYXNzLTEyMw==", SCRUBBED),
        ("refresh_token", "k3j5h7g9f1d2", SCRUBBED),
        ("password", "pass word", STAND_IN),
        ("myAuthTokenCache", "x9", STAND_IN),
        pytest.param("anything", jwt(), SCRUBBED, id="jwt"),
        ("z", SECRET, STAND_IN),
        ("z", ID, STAND_IN),
        *((name, ID, REAL) for name in ("workspaceId", "current_workspace", "auth_user_id", "ajs_anonymous_id")),
        *(("session", text, REAL) for text in ("true", "1767225600", "2027-01-02T10:00:00.000Z", "a@example.com", APP)),
        ("csrf_token", SECRET, REAL),
        ("token_type", "mac", REAL),
        ("nextPageToken", SECRET, REAL),
        ("author", "someone", REAL),
        ("lastAssessment", "draft", REAL),
        ("layout", "dashboard-sidebarCollapsed-v2", REAL),
        ("aPath", "cm9vdA==.c2hvcA==.Y3VzdG9tZXJz", REAL),
        ("draft", f"see commit {SECRET}", REAL),
    ],
)
def test_a_stored_value_or_a_scripts_cookie(name, text, expected):
    assert treatment(origins=(local(**{name: text}),)) == expected
    assert treatment(origins=(OriginStorage(parse_url(APP)[0], session_storage={name: text}),)) == expected
    assert treatment(cookie(name, quote(text), http_only=False)) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("i_like_gitea", "0123456789abcdef", SCRUBBED),
        ("x", "abcdefabcdefabcd", SCRUBBED),
        ("x", "kQzPwLmXnVbRtYcJ", SCRUBBED),
        *(("x", text, SCRUBBED) for text in (f"alice,{SECRET}", f"{SECRET}@node1", f"{{{ID}}}")),
        ("id", SECRET, SCRUBBED),
        ("user", SECRET, SCRUBBED),
        ("sessionid", "correct-horse-battery", SCRUBBED),
        ("username-localhost-8888", '"2|1:0|10:1700000000|23:username-localhost-8888|44:ZGVtbw==|9f86d081"', SCRUBBED),
        ("next", quote(f"{APP}/in?token={SECRET}", safe=""), SCRUBBED),
        ("__Secure-authjs.callback-url", quote(APP, safe=""), STAND_IN),
        ("authjs.callback-url", quote(f"http://localhost:3000/w/{ID}", safe=""), STAND_IN),
        ("current_workspace", ID, STAND_IN),
        ("lang", "en-US", STAND_IN),
        ("dotcom_user", "thedemoaccountname", STAND_IN),
        ("gitea_awesome", "demo.account-name", STAND_IN),
        ("last", "demo.account%40example.com", STAND_IN),
        ("redirect_to", "%2Fdemo%2Fnotes%2Fissues", STAND_IN),
        ("oauth_state", SECRET, STAND_IN),
        ("_csrf", SECRET, REAL),
    ],
)
@pytest.mark.parametrize("http_only", [True, None])
def test_an_httponly_cookie_is_one_stand_in_and_its_row_decides_the_scrubbing(name, text, expected, http_only):
    assert treatment(cookie(name, text, http_only=http_only)) == expected


@pytest.mark.parametrize(
    ("name", "text", "more", "expected"),
    [
        ("hook", f"{APP}/hooks/{SECRET}", {"shield": {"hook"}}, SCRUBBED),
        ("theme", "a-plain-phrase", {"shield": {"theme"}}, SCRUBBED),
        ("token", SECRET, {"readable": {"token"}, "learned": Learned(sent={"localStorage token"})}, REAL),
        ("userId", ID, {"learned": Learned(sent={"localStorage userId"})}, SCRUBBED),
        ("z", SECRET, {"learned": Learned(served={"localStorage z"})}, REAL),
        ("token", SECRET, {"learned": Learned(served={"localStorage token"})}, SCRUBBED),
        ("a", json.dumps({"b": {"token": SECRET}}), {"readable": {"a.b"}}, REAL),
        ("a", json.dumps({"b": {"token": SECRET}}), {"readable": {"a"}, "shield": {"a.b.token"}}, SCRUBBED),
    ],
)
def test_the_operator_comes_first_then_evidence_then_names(name, text, more, expected):
    assert treatment(origins=(local(**{name: text}),), **more) == expected


def test_in_indexeddb_an_opaque_value_is_shielded_only_beside_a_named_secret():
    records = [{"value": {"z": SECRET}}, {"value": {"z": SECRET[::-1], "password": "hunter2"}}]
    database = {"name": "app", "version": 1, "stores": [{"name": "rows", "records": records}]}
    state = json.dumps(Browser(store_of(origins=(OriginStorage(parse_url(APP)[0], {}, (database,)),))).state)
    assert [text in state for text in (SECRET, SECRET[::-1], "hunter2")] == [True, False, False]


def b64(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


WRAPPINGS = {
    "JSON": (str, str),
    "JSON twice": (json.dumps, json.loads),
    "URL-encoded": (lambda text: quote(text, safe=""), unquote),
    "base64": (lambda text: base64.b64encode(text.encode()).decode(), base64.b64decode),
    "Supabase": (lambda text: f"base64-{b64(text)}", lambda text: base64.urlsafe_b64decode(text[7:] + "==")),
    "Express": (lambda text: quote(f"j:{text}", safe=""), lambda text: unquote(text)[2:]),
    "URL": (lambda text: f"{APP}/?s={quote(text, safe='')}", lambda text: unquote(text.partition("=")[2])),
}


@pytest.mark.threat("secret-dump")
@pytest.mark.parametrize(("wrap", "unwrap"), WRAPPINGS.values(), ids=WRAPPINGS)
def test_a_stand_in_keeps_the_structure_around_it(wrap, unwrap):
    data = {"user": {"name": "Zoë", "id": ID}, "token_type": "bearer", "refresh_token": "k3j5h7g9f1d2", "n": 1}
    text = wrap(json.dumps(data))
    browser = Browser(store_of(cookie("auth", text, http_only=False), origins=(local(auth=text),)))
    for shown in (json.loads(unwrap(text)) for text in (items(browser.state)["auth"], browser.cookies["auth"])):
        assert shown["refresh_token"] != data["refresh_token"]
        assert shown == {**data, "refresh_token": shown["refresh_token"]}


TEXTS = st.recursive(
    st.text(max_size=20)
    | st.sampled_from([SECRET, jwt(), f"Bearer {SECRET}", f"a={SECRET}&b=%zz", "/?a=/?b=", "eyJ9"]),
    lambda inner: st.builds(
        lambda wrapping, data: wrapping[0](json.dumps(data)),
        st.sampled_from(list(WRAPPINGS.values())),
        st.dictionaries(st.text(max_size=5), inner, max_size=3),
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(TEXTS, st.sampled_from(["cookie", "localStorage"]))
def test_text_in_which_no_leaf_changes_stays_the_same(text, kind):
    assert map_text(Leaf(("", kind, "a"), "a", text), lambda leaf: leaf.text) == text


@pytest.mark.parametrize("opening", ["[", '{"a":', "/?a=", "%25"])
@pytest.mark.parametrize("depth", [150, 3000])
def test_no_depth_of_nesting_breaks_a_run_or_lets_a_token_in(opening, depth):
    closing = {"[": "]", '{"a":': "}"}.get(opening, "")
    text = opening * depth + (f'"{SECRET}"' if closing else SECRET) + closing * depth
    browser = Browser(store_of(cookie("a", text[:4000], http_only=False), origins=(local(token=text),)))
    assert SECRET not in items(browser.state)["token"]


@pytest.mark.parametrize(
    "alphabet",
    ["0123456789abcdef", string.ascii_letters + string.digits + "-_", string.ascii_lowercase + string.digits],
)
def test_random_tokens_look_opaque(alphabet):
    draw = random.Random(1)
    assert all(is_opaque("".join(draw.choices(alphabet, k=32))) for _ in range(2000))


@pytest.mark.parametrize("alphabet", [string.ascii_letters + string.digits + "-_", string.ascii_uppercase + "234567"])
def test_hardly_any_unnamed_token_of_16_characters_is_readable(alphabet):
    draw = random.Random(1)
    tokens = json.dumps(["".join(draw.choices(alphabet, k=16)) for _ in range(3000)])
    assert sum(not value.shielded for value in values_of(Login((), origins=(local(z=tokens),)))) < 30


def test_a_change_of_options_is_not_answered_from_what_was_classified_before():
    origins = (local(z=SECRET),)
    assert [treatment(origins=origins, readable=names) for names in (set(), {"z"}, set())] == [STAND_IN, REAL, STAND_IN]


def test_a_stand_in_has_the_shape_of_hex_or_a_uuid():
    shown = items(Browser(store_of(origins=(local(sid=ID, token="ab12" * 10),))).state)
    assert str(uuid.UUID(shown["sid"])) == shown["sid"] != ID
    assert len(bytes.fromhex(shown["token"])) == 20


def test_an_item_is_called_shielded_only_if_no_secret_in_it_stays_real():
    both = json.dumps({"access_token": SECRET, "refresh_token": "k3j5h7g9f1d2"})
    login = Login(sites("app.example.com"), origins=(local(a=both, b=both),), readable={"b.access_token", "nowhere"})
    description = describe(login)
    assert (description.shielded, description.readable) == (("localStorage a",), ("localStorage b",))
    assert description.unknown_names == ("nowhere",)


@pytest.mark.threat("secret-dump")
@pytest.mark.parametrize(
    ("name", "text", "secret"),
    [
        pytest.param("app", f"{jwt()}|{SECRET}", SECRET, id="beside a JWT"),
        ("app", json.dumps({"session": {"uuid": ID}}), ID),
        ("app", json.dumps({"passwords": {"work": "hunter2"}}), "hunter2"),
        ("app", json.dumps({"refresh": [ID]}), ID),
        ("app", json.dumps({"socketUrl": f"wss://app.example.com/token/{SECRET}"}), SECRET),
        ("app", json.dumps({"key": "accessToken", "val": "short-one"}), "short-one"),
        ("user", '__q_objt|{"token":"short-one"}', "short-one"),
        ("user", "name=alice;token=short-one", "short-one"),
        ("user", f"alice,{SECRET}", SECRET),
        ("user", "<p>my own <token>short-one</token>", "short-one"),
        ("creds", json.dumps(["alice", ID]), ID),
        ("token", f"/{SECRET.lower()}", SECRET.lower()),
        ("password", "Summer@2024.com", "Summer"),
    ],
)
def test_secrets_in_odd_shapes_stay_outside(name, text, secret):
    assert secret not in items(Browser(store_of(origins=(local(**{name: text}),))).state)[name]
