"""What must hold for any SQL, path, address list, WebSocket message or cache header."""

import sqlite3
from contextlib import closing, suppress
from email.utils import getaddresses
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_proxy.gate.cache import MAX_LIFETIME, storable_for
from browser_runner_proxy.http import Headers
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.messages import admits_message, send_pattern
from browser_runner_proxy.policy.shape import general_path
from browser_runner_proxy.policy.tripwires.sql import sql_words
from tests.support.policy import policy, request, rule, tier
from tests.support.strategies import as_header, spliced

quick = settings(max_examples=100)

QUERIES = ["select 1", "SELECT a FROM t", "with x as (select 1) ", "explain ", "values (1)"]
WRITES = ["delete from t", "UPDATE t SET a=2", "insert into t values (2)", "replace into t values (2)", "drop table t"]


@quick
@given(
    spliced(*QUERIES, *WRITES, "pragma user_version=1", ";", ";", " ", "\n", "\r", "-- ", "/*", "*/", *"'\"(", most=6)
)
def test_what_passes_for_a_query_changes_no_database(sql):
    if not sql_words(sql):
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript("create table t (a); insert into t values (1)")
            before = database.serialize()
            with suppress(sqlite3.Error, ValueError):
                database.executescript(sql)
            assert database.serialize() == before


@quick
@given(spliced(*"/-._:=*,{}", "7", "deadbeef12", "Zq8vK2mXw9Lr4Tn7Bc5H", "%2F", "%25", "%ff", "items", "\ue000"))
def test_a_paths_pattern_is_a_rule_that_admits_the_path(text):
    path = "/a" + quote(text, safe="/%:=*,")
    try:
        parsed = request(f"POST {path}")
        written = policy(rule(f"POST {general_path(parsed.http.path)}", "deny"))
    except ValueError:
        return
    assert decide(written, parsed).tier == "deny"


@quick
@given(spliced("a@client.example", "s@else.example", "Ann ", "<a@client.example>", *', ;<>"():\\\n', most=6))
def test_an_address_list_that_passes_is_read_alike_by_the_standard_library(to):
    if (
        tier(policy(rule("POST /a", fields={"to": {"emails": ["*@client.example"]}})), "POST /a", form={"to": to})
        == "write"
    ):
        addresses = [address for _, address in getaddresses([to]) if "@" in address]
        assert all(address.lower().endswith("@client.example") for address in addresses)


@quick
@given(
    spliced('{"type":"ping"', '{"id":1', ',"type":"ping"', '42["ping"', "SEND\n", "2", ',"a":', *'{}[]"*?\0', most=5)
)
def test_a_suggested_send_pattern_admits_its_message(text):
    if pattern := send_pattern(text.encode()):
        assert admits_message(decide(policy(rule("WS /e", "read", send=[pattern])), request("WS /e")), text.encode())


CACHE_FIELDS = st.tuples(
    st.sampled_from(["cache-control", "expires", "date", "age", "vary", "pragma"]),
    spliced(
        *("max-age=", "s-maxage=", "60", "9" * 20, "-", '"', ",", " ", "public", "immutable", "1 Jan ", "2030 "),
        *("00:00:00 ", "+9999", "Fri, 01 Jan 2030 00:00:00 GMT", "max-age=60"),
        most=6,
    ).map(as_header),
)


@quick
@given(st.lists(CACHE_FIELDS, max_size=4), st.sampled_from(["private", "No-Store", 'no-cache="a"']))
def test_any_cache_headers_give_a_bounded_life_and_none_to_what_is_private(fields, refusal):
    def life(*more):
        return storable_for("style", "/a.css", 200, Headers([("content-type", "text/css"), *fields, *more]), 1.8e9)

    assert life() <= MAX_LIFETIME and life(("cache-control", refusal)) <= 0
