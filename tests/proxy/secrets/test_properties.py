"""What must hold for any storage, request or answer."""

import gzip
import json
import zlib
from contextlib import suppress
from urllib.parse import quote

import brotli
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.learning import Observation, learn, probe_candidates
from browser_runner_proxy.secrets.login import Login, OriginStorage
from browser_runner_proxy.secrets.oauth.token_replies import TokenReply
from browser_runner_proxy.secrets.oauth.token_requests import TokenRequest
from browser_runner_proxy.secrets.places import field_spots, header_spots, message_spots
from browser_runner_proxy.secrets.scrubbing.codings import Decoder, Withheld
from browser_runner_proxy.secrets.store import Snapshot
from browser_runner_proxy.secrets.values.classify import Classifier
from tests.proxy.secrets.test_classify import WRAPPINGS
from tests.support.injectors import APP, SECRET, Browser, cookie, jwt, local, response, sites, store_of
from tests.support.strategies import as_header, cut_at, documents, spliced

pytestmark = pytest.mark.anyio
quick = settings(max_examples=50)

ORIGIN = parse_url(APP)[0]
FORM, JSON, MULTIPART = "application/x-www-form-urlencoded", "application/json", "multipart/form-data; boundary=b"
KEYS = ["access_token", "refresh_token", "token", "id", "key", "value", "v", "k", "o", "a.b", "", "expires_in", "error"]
ODD_JWTS = ["eyJhIjoxfQ.eyJh." + "s" * 16, jwt(iss=["a"], aud={}, exp="x"), jwt(iss="https://a:99999/", exp=1e999)]
TEXT = spliced(*'{}[]":,=&?#/%. ', "%7B", "%ff", "\ud800", "eyJ", "base64-", "Bearer ", "https://", "j:", *ODD_JWTS)
DATA = documents(KEYS, TEXT | st.none() | st.floats() | st.sampled_from(["o", "a", "m", SECRET[::-1], 10**400]))


@quick
@given(DATA, TEXT, st.lists(st.sampled_from(list(WRAPPINGS.values())), max_size=3))
def test_a_named_token_never_enters_whatever_is_stored_around_it(data, text, wrappings):
    item = json.dumps({"other": data, "refresh_token": SECRET})
    for wrap, _ in wrappings:
        item = json.dumps({"inner": wrap(item)})
    records = [{"value": data}, {"valueEncoded": data}]
    database = {"name": "db", "stores": [{"name": "rows", "records": records}]}
    store = store_of(origins=(OriginStorage(ORIGIN, {"app": item, "text": text, "token": text}, (database,)),))
    shown = Browser(store).state["origins"][0]["localStorage"][0]["value"]
    for _, unwrap in reversed(wrappings):
        shown = unwrap(json.loads(shown)["inner"])
    assert json.loads(shown)["refresh_token"] != SECRET
    assert "localStorage app" in describe(store.read().login).shielded


@quick
@example({"token": f"\ud800{SECRET[::-1]}", "a": f"%7B\ud800{jwt()}", "b": f"/?a=\ud800{jwt()}"}, None)
@given(DATA, DATA)
def test_any_storage_that_comes_back_is_refused_or_keeps_the_login_usable(data, databases):
    store = store_of(origins=(local(token=SECRET),))
    [given_out] = (browser := Browser(store)).state["origins"]
    stores = [{"name": "db", "stores": [{"name": "rows", "records": [databases]}]}]
    for more in ({"indexedDB": databases}, {"indexedDB": stores}, {"sessionStorage": data}, {}):
        items = [*given_out["localStorage"], {"name": "new", "value": json.dumps(data)}]
        with suppress(ValueError):
            browser.injector.save_storage({"origins": [{**given_out, "localStorage": items, **more}]})
    assert store.read().login.origins[0].local_storage["token"] == SECRET
    assert SECRET not in json.dumps(Browser(store).state)


@quick
@given(DATA, st.sampled_from(["tokens", "credentials", "all"]))
def test_a_token_reply_never_shows_its_access_token(data, takes):
    body = json.dumps({**(data if isinstance(data, dict) else {"more": data}), "access_token": SECRET})
    reply = TokenReply(body, Classifier(Login(())), takes=takes)
    shown = reply.shown(lambda role, token: "stand-in", life_left=reply.life(0) and 5)
    assert SECRET in reply.tokens.values() and json.loads(shown)["access_token"] == "stand-in"


BODIES = documents(KEYS, st.sampled_from(["@", "x@", "1", None])).map(json.dumps) | spliced(
    *("refresh_token=", "token=@", "a=", "&", ";", "@", "%40", "+", "%ff", "[", "]", "\r\n", "\r\n--b--\r\n"),
    '--b\r\nContent-Disposition: form-data; name="token"\r\n\r\n',
)
QUERIES = spliced("token=@", "&", "=", "a", "%ff", ";", most=3).map(lambda text: quote(text, safe="@=&%;"))


def post(query, kind, body, **headers):
    fields = Headers([("content-type", kind), *((name, as_header(text)) for name, text in headers.items())])
    return HttpRequest("POST", ORIGIN, f"/api?{query}".removesuffix("?"), fields, body.encode())


@quick
@given(QUERIES, st.sampled_from([FORM, JSON]), BODIES)
def test_a_rebuilt_token_request_has_the_fields_that_were_judged(query, kind, body):
    if request := TokenRequest.parse(post(query, kind, body)):
        again = TokenRequest.parse(request.rebuilt(None, None))
        assert (again.fields, again.query) == (request.fields, request.query)


@pytest.mark.threat("learned-place")
@quick
@given(QUERIES, st.sampled_from([FORM, JSON, MULTIPART]), BODIES, spliced("Bearer ", "@", 'Token="@"', *', "\\=a'))
def test_a_spot_takes_a_value_once_and_in_the_same_place(query, kind, body, header):
    def spots(request, text):
        return [*header_spots(request, text.__eq__), *field_spots(request, text.__eq__)]

    query, body, header = (text.replace("@", SECRET[::-1]) for text in (query, body, header))
    request = post(query, kind, body, authorization=header)
    for spot in spots(request, SECRET[::-1]):
        assert [each.place for each in spots(spot.filled(request, SECRET), SECRET)] == [spot.place]
    for spot in message_spots(request, body.encode(), SECRET[::-1].__eq__):
        message = spot.write(SECRET).encode("latin-1")
        assert [each.place for each in message_spots(request, message, SECRET.__eq__)] == [spot.place]


PAGES = spliced("<input ", "type=password ", "type=hidden ", "value=", SECRET, "<![", "<!", "&#", "<form action=", ">")


@quick
@given(
    QUERIES, st.sampled_from([FORM, JSON]), BODIES, DATA.map(json.dumps) | PAGES, st.sampled_from([JSON, "text/html"])
)
def test_whatever_is_seen_at_sign_in_gives_a_login_that_can_be_stored(query, kind, body, answer, answer_kind):
    login = Login(sites("app.example.com"), (cookie(),), (local(token=SECRET[::-1]),))
    request = post(query.replace("@", SECRET[::-1]), kind, body.replace("@", SECRET[::-1]))
    reply = response(answer, headers={"content-type": answer_kind})
    seen = [Observation(request, reply, (request.body,)), Observation(HttpRequest("GET", ORIGIN, "/"), reply)]
    snapshot = Snapshot.first(learn(login, seen))
    assert Snapshot.from_bytes(snapshot.to_bytes()) == snapshot and probe_candidates(login, seen) in ([], [f"{APP}/"])
    assert SECRET[::-1] not in json.dumps(snapshot.login.learned.to_json())


@pytest.mark.threat("secret-echo")
@quick
@given(st.integers(0, 200), st.none() | st.integers(0, 250), st.none() | st.integers(0, 250), st.integers(1, 400))
async def test_any_range_is_that_part_of_the_scrubbed_file(at, first, last, most):
    file = b"-" * at + SECRET.encode() + b"-" * (200 - at)

    async def serve(request):
        if not (asked := request.headers.get("range")):
            return response(file)
        start, end = asked.removeprefix("bytes=").split("-")
        start, end = (int(start), int(end or 999)) if start else (max(0, len(file) - int(end)), 999)
        if not (part := file[start : end + 1][:most]):
            return response(status=416)
        return response(part, 206, {"content-range": f"bytes {start}-{start + len(part) - 1}/{len(file)}"})

    browser = Browser(store_of(cookie()), serve)
    whole = (await browser.go()).body
    with suppress(Withheld):
        answer = await browser.go(APP, {"range": f"bytes={first}-{last}".replace("None", "")})
        if answer.status == 206:
            start, end = map(int, answer.headers.get("content-range")[6:].partition("/")[0].split("-"))
            assert answer.body == whole[start : end + 1] and first in (None, start)
        else:
            assert (answer.status, answer.body) in ((200, whole), (416, b""))


ZSTD_FRAME = b"\x28\xb5\x2f\xfd\x00\x58"
CODINGS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", brotli.compress),
    ("zstd", lambda data: ZSTD_FRAME + (len(data) << 3 | 1).to_bytes(3, "little") + data),
]


@quick
@given(st.binary(), st.lists(st.sampled_from(CODINGS), max_size=2), st.lists(st.integers(0, 60)), st.binary(min_size=1))
def test_a_coded_body_is_decoded_however_it_is_split_and_a_damaged_one_is_at_worst_withheld(data, layers, cuts, noise):
    headers, coded = Headers([("content-encoding", ", ".join(name for name, _ in layers))]), data
    for _, encode in layers:
        coded = encode(coded)

    def decode(chunks):
        decoder = Decoder(headers)
        return b"".join(piece for chunk in chunks for piece in decoder.feed(chunk))

    assert decode(cut_at(coded, cuts)) == data
    with suppress(Withheld):
        decode([*cut_at(coded, cuts)[:2], noise, coded])


FIELDS = st.tuples(
    st.sampled_from(["content-type", "set-cookie", "location", "content-range", "content-disposition", "date"]),
    spliced(
        *(
            "text/html",
            JSON,
            "; charset=",
            "utf-16",
            "idna",
            "punycode",
            "unicode_escape",
            "utf-7",
            "sid=",
            "a=",
            SECRET,
        ),
        *("; HttpOnly", "; Domain=", "; Expires=", "1 Jan 9999 00:00:00", "//[", "/login", "#access_token=", "%ff"),
        most=5,
    ).map(as_header),
)


@pytest.mark.threat("secret-echo")
@quick
@given(st.sampled_from([200, 206, 302, 401]), st.lists(FIELDS, max_size=3))
async def test_no_headers_let_an_echo_through(status, fields):
    browser = Browser(store_of(cookie(value=f"{SECRET} é")))
    exchange = await browser.injector.prepare(browser.request(), credentials=True)
    with suppress(Withheld):
        answer = await browser.finish(exchange, response(f"{SECRET} é", status, fields))
        assert SECRET.encode() not in answer.body and as_header(f"{SECRET} é") not in str(list(answer.headers))
