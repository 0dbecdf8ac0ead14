"""What a person can type in answer to a question, or to a list of them. `prompt.py` has the terminal itself."""

import re
import textwrap
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Literal

from browser_runner.approvals.display import list_lines, question_lines, rule_lines, short_view
from browser_runner.approvals.queue import Question, Reply, local_user, rule_text
from browser_runner.errors import InputError
from browser_runner.terminal import one_line

# By question id. None leaves a question in the queue, and one that is missing is asked again.
type Replies = dict[str, Reply | None]
# Shows a text, and returns the line that the person types.
type Ask = Callable[[str], Awaitable[str]]
type _Tier = Literal["read", "write", "deny"]

_CODE_LENGTH = 4
_TIERS: dict[str, _Tier] = {"r": "read", "w": "write", "d": "deny"}
_LABELS = {"read": "reads", "write": "writes", "deny": "deny"}
_CHOICE = re.compile(r"([a-z]+)((?:[ ,]*[0-9]{1,3})*)")
_LIKE = re.compile(r"(run|always)(?: +([0-9]{1,9}))?")


class Dialogue:
    """A yes or no takes one line. Teaching takes two: the first shows the rule, and the second agrees to it."""

    def __init__(self, questions: Sequence[Question], width: int) -> None:
        self._questions = questions
        self._width = width

    def lines(self) -> list[str]:
        """The question, and the answers that it takes beside yes and no."""
        questions, is_list = self._questions, len(self._questions) > 1
        lines = list_lines(questions, self._width) if is_list else question_lines(questions[0], self._width)
        suggested = {question.choices.suggested for question in questions if question.choices}
        offered = [
            f"{key} = {_LABELS[tier]}{' (suggested)' if suggested == {tier} else ''}"
            for key, tier in _TIERS.items()
            if any(question.likes(tier) for question in questions)
        ]
        hints = [f"Teach all like {'these' if is_list else 'it'}: {', '.join(offered)}." if offered else ""]
        if is_list:
            hints.append("Numbers pick some, as in `r 1 3`.")
        if is_list or short_view(questions[0]).folded:
            hints.append("v = view every field.")
        return lines + textwrap.wrap(hints[0], self._width - 1) + textwrap.wrap(" ".join(hints[1:]), self._width - 1)

    async def replies(self, ask: Ask, *, needs_code: bool) -> Replies:
        """With `needs_code`, nothing is allowed without the start of the question's id."""
        code = self._questions[0].id[:_CODE_LENGTH] if needs_code else None
        prompt, before = f"Type {code} to approve, or n to deny: " if code else "Approve? [y/N] ", ""
        while True:
            typed = (await ask(before + prompt)).strip().lower()
            if typed == code:
                return _each(self._questions, Reply(True))
            word, chosen = self._parse(typed or "n")
            before = ""
            if word in ("n", "no") or (word in ("y", "yes") and not code):
                return _each(chosen, Reply(word in ("y", "yes")))
            if word == "v":
                before = _text([line for each in chosen for line in question_lines(each, self._width, whole=True)])
            elif word in _TIERS:
                try:
                    if reply := await self._teach(ask, chosen, _TIERS[word], code):
                        return _each(chosen, reply)
                except InputError as error:
                    before = _text([one_line(str(error))])

    def _parse(self, typed: str) -> tuple[str, Sequence[Question]]:
        """A word, and the questions that the numbers after it pick. The word is empty if the line makes no sense."""
        if not (choice := _CHOICE.fullmatch(typed)):
            return "", []
        numbers = sorted(set(map(int, re.findall("[0-9]+", choice[2]))))
        if not all(1 <= number <= len(self._questions) for number in numbers):
            return "", []
        return choice[1], [self._questions[number - 1] for number in numbers] or self._questions

    async def _teach(self, ask: Ask, questions: Sequence[Question], tier: _Tier, code: str | None) -> Reply | None:
        """Show the rules, and ask for how long. None if the person turns back."""
        reply = Reply(tier != "deny", like="run", tier="read" if tier == "read" else "write", from_operator=True)
        rules = [rule_text(question.rule_for(reply) or {}) for question in questions]
        lines = [line for rule in rules for line in rule_lines(rule, self._width)]
        start = f"{code} " if code and reply.approved else ""
        options = [f"`{start}run` for this run"]
        if all("always" in question.likes(tier) for question in questions):
            options.append(f"`{start}always` to keep it with the session")
        if reply.approved:
            options.append(f"`{start}run 20` for at most 20")
        prompt = "\n".join(textwrap.wrap(f"Type {', '.join(options)}, or Enter to go back:", self._width - 1))
        typed = (await ask(f"{_text(lines)}{prompt} ")).strip().lower()
        if not (typed.startswith(start) and (like := _LIKE.fullmatch(typed.removeprefix(start)))):
            return None
        reply = replace(reply, like="run" if like[1] == "run" else "always", max=int(like[2]) if like[2] else None)
        for question in questions:
            question.rule_for(reply)
        return reply


def _each(questions: Sequence[Question], reply: Reply) -> Replies:
    return dict.fromkeys((question.id for question in questions), replace(reply, by=local_user()))


def _text(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
