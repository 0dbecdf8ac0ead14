import base64
import html
import json
from urllib.parse import quote, quote_plus, unquote

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from browser_runner_proxy.secrets.scrubbing.scrubber import OLD_VALUES_KEPT, Scrubber, Watchlist
from browser_runner_proxy.secrets.stand_ins import random_text
from tests.support.injectors import SECRET

AWKWARD = "s%3AKq/8v+Z<'&\">Xw9~Lr4?Tn7=="
STAND_IN = "standinstandinstandin"


def watching(*secrets):
    watchlist = Watchlist()
    for secret in secrets:
        watchlist.add(secret, STAND_IN)
    return watchlist


@pytest.mark.parametrize(
    "encode",
    [
        str,
        quote,
        quote_plus,
        unquote,
        html.escape,
        lambda text: quote(quote(text, safe=""), safe=""),
        lambda text: json.dumps(text)[1:-1],
        lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
        lambda text: html.escape(text).replace("&#x27;", "&#39;").replace("&quot;", "&#34;"),
    ],
)
def test_each_encoding_is_replaced(encode):
    assert watching(AWKWARD).scrub_text(f"[{encode(AWKWARD)}]") == f"[{STAND_IN}]"


@pytest.mark.parametrize("before", ["", "a", "ab"])
@pytest.mark.parametrize("after", ["", "a", "ab"])
@pytest.mark.parametrize("alphabet", [b"+/", b"-_"])
def test_base64_at_each_alignment(before, after, alphabet):
    encoded = base64.b64encode(f"{before}{AWKWARD}{after}".encode(), alphabet)
    decoded = base64.b64decode(watching(AWKWARD).scrub(encoded), alphabet, validate=True)
    assert STAND_IN[1:].encode() in decoded
    assert not any(AWKWARD[at : at + 3].encode() in decoded for at in range(len(AWKWARD) - 2))


OVERLAPPING = ["ab" * 8, "ab" * 9 + "c", "b" * 16, "ca" * 8, "abababab" + "c" * 8]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([*OVERLAPPING, "a", "b", "c", "abababab", "\n"])).map("".join),
    st.lists(st.integers(0, 120)),
    st.booleans(),
)
def test_any_split_gives_the_same_output(text, cuts, keep_length):
    data, watchlist, cuts = text.encode(), watching(*OVERLAPPING), sorted(cuts)
    scrubber = Scrubber(watchlist, keep_length=keep_length)
    pieces = [scrubber.feed(data[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    output = b"".join(pieces) + scrubber.feed(b"", last=True)
    assert output == Scrubber(watchlist, keep_length=keep_length).feed(data, last=True)
    assert not any(secret.encode() in output for secret in OVERLAPPING)
    assert len(output) == len(data) or not keep_length


def released(secret, chunks):
    scrubber = Scrubber(watching(secret))
    return [scrubber.feed(chunk) for chunk in chunks]


@pytest.mark.threat("scrubber-oracle")
@settings(max_examples=100)
@given(st.lists(st.sampled_from([SECRET[:n].encode() for n in range(24)] + [b" ", b"\n", b"-" * 70, b"WnE4dksy"])))
def test_what_is_held_back_does_not_depend_on_the_secret(guesses):
    assume(SECRET.encode() not in b"".join(guesses))
    assert released(SECRET, guesses) == released(SECRET[::-1], guesses)


@pytest.mark.parametrize("message", ["data: 1\n\n", '{"text": "a"}', "<script>swap()</script>", "word ", "日本語"])
def test_a_whole_message_is_not_held_back(message):
    assert released(f'"{SECRET}%0A/+="', [message.encode()]) == [message.encode()]


def test_lines_flow_whatever_the_secret_holds():
    chunks = [b"data: 1\n\n", b"data: {a long", b" pass, phrase}\r\n"]
    assert released("{a long pass, phrase}", chunks) == [chunks[0], b"", f"data: {STAND_IN}\r\n".encode()]


def with_pauses(chunks, is_delimited=False):
    scrubber = Scrubber(watching(SECRET))
    return [scrubber.feed(chunk) + scrubber.pause(is_delimited=is_delimited) for chunk in chunks]


@pytest.mark.threat("secret-echo")
@pytest.mark.parametrize("cut", range(1, len(SECRET)))
def test_in_a_delimited_format_a_pause_lets_nothing_of_a_secret_through(cut):
    first, second = with_pauses([f"<a id={SECRET[:cut]}".encode(), f"{SECRET[cut:]}>".encode()], is_delimited=True)
    assert b"<a id=".startswith(first) and first + second == f"<a id={STAND_IN}>".encode()


def test_a_pause_lets_the_end_of_a_message_through():
    assert with_pauses([b"\0\0\0\0\5hello", SECRET.encode()]) == [b"\0\0\0\0\5hello", STAND_IN.encode()]


@pytest.mark.threat("scrubber-oracle")
@pytest.mark.parametrize("cut", range(1, len(SECRET)))
def test_a_pause_inside_a_secret_lets_at_most_seven_characters_through(cut):
    first, second = with_pauses([SECRET[:cut].encode(), SECRET[cut:].encode()])
    assert first == (SECRET[:cut].encode() if cut < 8 else b"")
    assert second == STAND_IN[len(first) :].encode()


@pytest.mark.threat("scrubber-oracle")
def test_a_pause_tells_nothing_of_a_secret_past_its_first_eight_characters():
    assert with_pauses([SECRET[:12].encode()]) == with_pauses([SECRET[:8].encode() + b"else"]) == [b""]


def test_what_is_held_back_is_bounded():
    assert len(released(SECRET, [b"a" * 10_000])[0]) == 10_000 - 64


ENCODINGS = [
    str,
    quote,
    quote_plus,
    html.escape,
    json.dumps,
    lambda text: json.dumps(text, ensure_ascii=False),
    lambda text: json.dumps(text.encode().decode("latin-1")),
    lambda text: quote(text, safe="", encoding="latin-1"),
    lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
    lambda text: base64.b64encode(text.encode()).decode(),
]


@pytest.mark.threat("secret-echo")
@settings(max_examples=100)
@given(st.text("aZ9 \"'<>&/+=\\;:,~*äÿ", min_size=1, max_size=8), st.integers(0, 60))
def test_a_secret_of_any_characters_is_found_in_each_encoding_however_it_is_split(middle, cut):
    secret = SECRET[:12] + middle + SECRET[12:]
    watchlist = watching(secret)
    for data in (encode(secret).encode() for encode in ENCODINGS):
        scrubber = Scrubber(watchlist)
        assert data[2:10] not in scrubber.feed(data[:cut]) + scrubber.feed(data[cut:], last=True)


@pytest.mark.parametrize("escapes", [("\\u002F", "+"), ("\\/", "\\u002b"), ("&#x2f;", "+"), ("%2f", "%2b")])
@pytest.mark.parametrize("secret", ["Zq8v/K2mX+w9Lr4Tn7Bc", "Zq?Zq>8vK2mXw9Lr4Tn7Bc"])
def test_slashes_and_plus_signs_as_frameworks_escape_them(escapes, secret):
    text = secret if "/" in secret else base64.b64encode(secret.encode()).decode()
    echo = text.replace("/", escapes[0]).replace("+", escapes[1])
    assert echo != text and echo[-14:-4] not in watching(secret).scrub_text(echo)


def test_a_value_that_overlaps_a_secret_does_not_uncover_the_rest():
    planted = "x" * 16 + SECRET[0]
    assert SECRET[-8:] not in watching(planted, SECRET).scrub_text("x" * 16 + SECRET)


def test_thousands_of_secrets_added_between_searches():
    watchlist, secrets = Watchlist(), [random_text(24) for _ in range(3000)]
    for number, secret in enumerate(secrets):
        watchlist.add(secret, f"<{number}>")
        if number < 200:
            assert watchlist.scrub_text(secret) == f"<{number}>"
    assert watchlist.scrub_text(" ".join(secrets)) == " ".join(f"<{number}>" for number in range(3000))


def test_old_values_are_kept_up_to_a_limit():
    values = [random_text(24) for _ in range(OLD_VALUES_KEPT + 1)]
    watchlist = watching(*values)
    assert [watchlist.scrub_text(value) for value in values[:2]] == [values[0], STAND_IN]


def test_a_value_that_another_cookie_still_has_is_not_forgotten():
    watchlist = watching(SECRET)
    watchlist.add(SECRET, "another")
    for _ in range(OLD_VALUES_KEPT):
        watchlist.add(random_text(24), STAND_IN)
    assert SECRET not in watchlist.scrub_text(SECRET)


def test_a_stream_in_another_charset_hears_of_later_secrets():
    watchlist = watching(AWKWARD)
    wider = watchlist.in_charsets(("utf-16-le",))
    watchlist.add(SECRET, STAND_IN)
    assert wider.scrub(SECRET.encode("utf-16-le")) == STAND_IN.encode("utf-16-le")
