"""Whatever a policy holds, it is refused with a message, or it means the same after it is written out again."""

from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.schema import policy_from_table, policy_to_table
from tests.support.policy import SITE, request

PIECES = [*"/*{}?#%:. \\=&|,", "**", "..", "%2F", "{id}", "a", "é", "mutation ", "query ", "http://", "POST ", SITE]
RULE_KEYS = ["name", "match", "tier", "max", "fields", "graphql", "despite", "undo"]

texts = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=6).map("".join)
values = st.recursive(
    texts | st.integers() | st.booleans() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(RULE_KEYS) | texts, inner, max_size=2),
    max_leaves=4,
)
rules = st.builds(
    lambda method, path, tier, more: {"match": f"{method} {SITE}/{path}", "tier": tier, **more},
    st.sampled_from(["GET", "POST", "*", "WS"]),
    texts,
    st.sampled_from(["read", "write", "high", "deny"]),
    st.dictionaries(st.sampled_from(RULE_KEYS), values, max_size=1),
)


@settings(max_examples=150)
@given(st.lists(rules, max_size=2), st.dictionaries(st.sampled_from(["assets", "private", "task"]), values, max_size=1))
def test_any_table_is_refused_or_round_trips(rules, more):
    try:
        policy = policy_from_table({"allow": [SITE], "rule": rules, **more})
    except ValueError:
        return
    again = policy_from_table(policy_to_table(policy))
    assert again == policy
    assert decide(again, request("POST /a")) == decide(policy, request("POST /a"))
