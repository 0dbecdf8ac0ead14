"""Questions as elicitation forms, and what a returned form counts as."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

import mcp_types as types

from browser_runner.approvals.display import grouped, list_lines, question_lines, rule_lines
from browser_runner.approvals.queue import Question, Reply, local_user, rule_text
from browser_runner.mcp.questions import OpenQuestion
from browser_runner_proxy.interfaces import Like

_WIDTH = 100
# Seconds. No person reads a form faster, so a quicker reply is a program's.
_QUICKEST_PERSON = 1.0
_ONCE = "only this request"
_RULES: dict[str, tuple[str, Like]] = {
    "all like it in this run, as reads": ("read", "run"),
    "all like it from now on, as reads": ("read", "always"),
    "all like it in this run, as writes": ("write", "run"),
    "refuse all like it in this run": ("deny", "run"),
    "refuse all like it from now on": ("deny", "always"),
}


class ElicitationForm:
    """One question, or a page's burst of them. `key` names it to the client, which never gets a question's id."""

    def __init__(self, waiting: Sequence[OpenQuestion]) -> None:
        self.key = secrets.token_hex(8)
        self.waiting = waiting
        self._sent_at = time.monotonic()
        questions = [each.question for each in waiting]
        self._choices = [
            label
            for label, (tier, like) in _RULES.items()
            if all(like in question.likes(tier, from_operator=False) for question in questions)
        ]
        self.message = _message(questions, {_RULES[label][0] for label in self._choices})

    @property
    def schema(self) -> dict[str, Any]:
        # A field with no default, not a bare "accept": some clients accept a form without showing it.
        fields: dict[str, Any] = {"approve": {"type": "boolean", "title": "Approve"}}
        if self._choices:
            fields["covers"] = {"type": "string", "title": "My answer covers", "enum": [_ONCE, *self._choices]}
            fields["covers"]["default"] = _ONCE
        return {"type": "object", "properties": fields, "required": ["approve"]}

    def settle(self, response: types.ElicitResult | None) -> None:
        """Answer the questions, if a person did. If not, they stay open, and go to the console."""
        reply = self._reply(response) if response else None
        for each in self.waiting:
            if reply is None:
                each.console_at = 0.0
            elif not each.reply.done():
                each.reply.set_result(reply)

    @property
    def age(self) -> float:
        return time.monotonic() - self._sent_at

    def _reply(self, response: types.ElicitResult) -> Reply | None:
        """Some clients decline or accept every form by themselves. Only one that sets `approve` means to answer."""
        is_automatic, content = self.age < _QUICKEST_PERSON, response.content or {}
        by = f"{local_user()} (MCP client{', automatic' * is_automatic})"
        if response.action == "decline":
            return None if is_automatic else Reply(False, by)
        approved, covers = content.get("approve"), content.get("covers")
        if response.action != "accept" or not isinstance(approved, bool):
            return None
        if not isinstance(covers, str) or covers not in self._choices:
            return Reply(approved, by)
        tier, like = _RULES[covers]
        if is_automatic:  # Only a person teaches a rule that lasts.
            like = "run"
        if tier == "deny":
            return Reply(False, by, like)
        return Reply(True, by, like, "read" if tier == "read" else "write") if approved else Reply(False, by)


def forms_for(waiting: Sequence[OpenQuestion]) -> list[ElicitationForm]:
    by_id = {each.question.id: each for each in waiting}
    return [
        ElicitationForm([by_id[question.id] for question in group])
        for group in grouped([each.question for each in waiting])
    ]


def _message(questions: Sequence[Question], tiers: set[str]) -> str:
    """The questions, and the rules that the form offers. Their own title has an id, which the client must not get."""
    if len(questions) > 1:
        lines = [
            f"The agent's page wants to send {len(questions)} kinds of request",
            *list_lines(questions, _WIDTH)[1:],
        ]
    else:
        title, *rest = question_lines(questions[0], _WIDTH, whole=True)
        lines = [f"The agent's {title.partition(': ')[2]}", *rest]
    for question in questions:
        rules = question.choices.rules if question.choices else {}
        for tier in (tier for tier in rules if tier in tiers):
            lines += rule_lines(rule_text(rules[tier]), _WIDTH, "refuse" if tier == "deny" else f"as {tier}")
    return "\n".join(lines)
