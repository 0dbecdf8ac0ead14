import pytest
from hypothesis import given
from hypothesis import strategies as st

from browser_runner.approvals.dialogue import Dialogue
from browser_runner.approvals.display import list_lines, question_lines, short_view
from browser_runner.approvals.queue import Question
from browser_runner_proxy.interfaces import RuleChoices
from browser_runner_proxy.policy.shown_fields import risky_fields

PADDING = tuple((f"option{number}", "on") for number in range(90))


def question(name, fields=(), tiers=("read", "write", "deny")):
    rules = {tier: {"match": f"POST app.test/{name}", "tier": tier} for tier in tiers}
    asked = (f"{name}0000", "a1", "agent", None, None, "request", "POST", f"https://app.test/{name}", "no rule")
    choices = RuleChoices(rules, ("read",), "read", {"write": "a verb tripped"})
    return Question(*asked, fields, 0, 1, risky_fields(fields, ()), choices, session="app", policy="digest")


async def converse(questions, *typed, needs_code=False):
    """What was answered for each question, and all that was shown before each line was typed."""
    lines, shown = iter(typed), []

    async def ask(text):
        shown.append(text)
        return next(lines)

    replies = await Dialogue(questions, 80).replies(ask, needs_code=needs_code)
    assert next(lines, None) is None
    return {key[0]: (reply.approved, reply.like, reply.tier, reply.max) for key, reply in replies.items()}, shown


@pytest.mark.anyio
async def test_a_rule_is_shown_before_it_is_agreed_to():
    replies, shown = await converse([question("a")], "r", "", "w", "always", "w", "run 5")
    assert replies == {"a": (True, "run", "write", 5)}
    assert 'match = "POST app.test/a"' in shown[1] and 'tier = "read"' in shown[1] and "`always`" in shown[1]
    assert "`always`" not in shown[3] and "a verb tripped" in shown[4]


@pytest.mark.anyio
async def test_numbers_pick_from_a_list():
    listed = [question(name) for name in "abc"]
    replies, shown = await converse(listed, "y 4", "r 1,3", "always")
    assert replies == dict.fromkeys("ac", (True, "always", "read", None))
    assert "app.test/b" not in shown[-1]
    assert (await converse(listed, ""))[0] == dict.fromkeys("abc", (False, None, "write", None))


@pytest.mark.anyio
@pytest.mark.threat("swapped-prompt")
async def test_teaching_needs_the_code_where_a_yes_does():
    replies, _ = await converse([question("a")], "y", "r", "run", "r", "a000 run", needs_code=True)
    assert replies == {"a": (True, "run", "read", None)}


@pytest.mark.anyio
@pytest.mark.threat("misleading-question")
async def test_folding_keeps_each_risky_field_in_sight_and_says_what_it_hides():
    risky = (("form.deep.amount", "9000"), ("x", "eve@else.example"), ("y", "GB33BUKB20201555555555"), ("cmd", "go"))
    asked = question("a", (*PADDING, *risky))
    for lines in (question_lines(asked, 200), list_lines([asked, question("b")], 400)):
        text = "\n".join(lines)
        assert len(lines) < 16 and all(f"{name} = {value}" in text for name, value in risky)
        assert "fields: option" in text and "option89" not in text
    assert "option89 = on" in (await converse([asked], "v", "n"))[1][-1]


@given(st.lists(st.tuples(st.sampled_from(["a", "b.c", "to", "(body)"]), st.sampled_from(["", "x", "y" * 300]))))
def test_nothing_is_left_out_unmarked(fields):
    asked = question("a", tuple(fields))
    view = short_view(asked)
    assert bool(view.folded) == (view.fields != asked.fields)
    assert all(fields[index] in view.fields for index in asked.risky_fields)
