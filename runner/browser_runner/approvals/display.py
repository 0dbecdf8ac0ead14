"""Questions as a person reads them. What is left out is marked, and no text of a page can pass for a line of ours."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from browser_runner.approvals.queue import Question
from browser_runner.terminal import one_line

TITLES = {
    "request": "send this request",
    "site": "open a site that is not allowed",
    "file": "bring an executable file out",
    "action": "act on the page",
    "sign-in": "have you sign in again",
    "takeover": "have you take over the page",
}
# How many fields are shown before the rest are folded: in a question of its own, and in a line of a list.
_SHOWN_ALONE = 8
_SHOWN_IN_LIST = 3
_LONG = 240
_FOLDED_NAMES = 8
_SCREENFUL = 20
_LABEL_WIDTH = 11
_CONTINUED = " " * (_LABEL_WIDTH - 2) + "| "


@dataclass(frozen=True, slots=True)
class ShortView:
    """The fields that lead a question, and a phrase that says what is folded away. It is empty if nothing is."""

    fields: tuple[tuple[str, str], ...]
    folded: str = ""


def short_view(question: Question, *, in_list: bool = False) -> ShortView:
    """Every risky field, whole, and then the plainest of the others. A listed read shows only the risky ones."""
    fields = question.fields
    if question.risky_fields is None:
        return ShortView(fields)
    risky = set(question.risky_fields)
    others = sorted(set(range(len(fields))) - risky, key=lambda index: (_dullness(*fields[index]), index))
    is_read = question.choices is not None and question.choices.suggested == "read"
    most = (0 if is_read else _SHOWN_IN_LIST) if in_list else _SHOWN_ALONE
    room = max(most - len(risky), most // 3)
    if room and len(others) == room + 1:
        room += 1  # Folding one field away would save no line.
    kept, folded = others[:room], sorted(others[room:])
    cut = {index for index in kept if len(fields[index][1]) > _LONG}
    shown = (
        (name, f"{value[:_LONG]}… ({len(value) - _LONG:,} more characters)" if index in cut else value)
        for index, (name, value) in enumerate(fields)
        if index in risky or index in kept
    )
    names = list(dict.fromkeys(fields[index][0].partition(".")[0].partition("[")[0][:30] for index in folded))
    listed = ", ".join(names[:_FOLDED_NAMES]) + (", …" if len(names) > _FOLDED_NAMES else "")
    count = f"{len(folded)} field{'' if len(folded) == 1 else 's'}"
    parts = [f"{count}: {listed}" if folded else "", "the end of a long value" if cut else ""]
    return ShortView(tuple(shown), ", and ".join(filter(None, parts)))


def _dullness(name: str, value: str) -> tuple[bool, bool, int]:
    """Sorts last what tells a person least: a blank or masked value, a header, a deeply nested field."""
    is_blank = value.strip("•") in ("", "null", "false", "0", "[]", "{}")
    return is_blank, name.startswith("(header)"), name.count(".") + name.count("[")


def grouped(questions: Sequence[Question]) -> list[list[Question]]:
    """Each run's listable questions as one list, and every other question by itself, oldest first."""
    groups: dict[str, list[Question]] = {}
    for question in questions:
        groups.setdefault(question.run_id if question.listable else question.id, []).append(question)
    return list(groups.values())


def waiting_notice(question: Question) -> str:
    """For a stderr that an agent may read, so it has neither the question's id nor its content."""
    return f"runner: run {question.run_id} waits for a person. See its question with `runner approvals`."


def question_lines(question: Question, width: int, *, whole: bool = False) -> list[str]:
    """The request, its fields, and why it is held. `whole` folds nothing.

    Long values come first, and a long question ends with its request again, so that padding cannot push the
    essentials off the screen.
    """
    view = ShortView(question.fields) if whole else short_view(question)
    request = _visible(f"{question.method} {question.url}".strip())
    items = [("field", _field(name, value)) for name, value in view.fields]
    items += _present({"folded": view.folded, "why": question.why, "held": _held(question.count), **_about(question)})
    items.sort(key=lambda item: len(item[1]) // _LONG, reverse=True)
    lines = _laid_out([("request", request), *items], width)
    if len(lines) > _SCREENFUL or len(request) >= _LONG:
        lines += _laid_out([("in short", _shortened(request, _LONG // 2))], width)
    return [f"Question {question.id}: run {question.run_id} wants to {TITLES[question.kind]}", *lines]


def list_lines(questions: Sequence[Question], width: int) -> list[str]:
    """One run's listable questions, numbered from 1."""
    items, whys = [], {question.why for question in questions}
    usual_why = min(whys, key=len)
    for number, question in enumerate(questions, 1):
        view = short_view(question, in_list=True)
        held = f" ({question.count} held)" if question.count != 1 else ""
        items.append((str(number), _shortened(_visible(f"{question.method} {question.url}"), _LONG) + held))
        if view.fields:
            items.append(("  with", "; ".join(_field(name, value) for name, value in view.fields)))
        if view.folded:
            items.append(("  folded", _visible(view.folded)))
        if question.why != usual_why:
            items.append(("  why", _visible(question.why)))
    items += _present({"why": usual_why, **_about(questions[0])})
    title = f"Run {questions[0].run_id} wants to send {len(questions)} kinds of background request"
    return [title, *_laid_out(items, width)]


def rule_lines(rule: str, width: int, label: str = "rule") -> list[str]:
    """A rule's TOML under one label: its match, and then its other keys on one line."""
    _, first, *rest = map(_visible, rule.split("\n"))
    return _laid_out([(label, first), ("", "; ".join(rest))], width)


def _about(question: Question) -> dict[str, str | None]:
    return {"task": question.task, "actor": question.actor, "account": question.account}


def _held(count: int) -> str | None:
    if count == 0:
        return "none now: the page has dropped it, and may send it again"
    return f"{count} requests of this shape. A plain yes sends only this one; a no refuses all" if count > 1 else None


def _present(texts: dict[str, str | None]) -> list[tuple[str, str]]:
    return [(label, _visible(text)) for label, text in texts.items() if text]


def _field(name: str, value: str) -> str:
    return f"{_quoted(name)} = {_visible(value)}"


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def _laid_out(items: Sequence[tuple[str, str]], width: int) -> list[str]:
    room = max(20, width - _LABEL_WIDTH - 1)
    return [line for label, text in items for line in _labelled(label, text, room)]


def _labelled(label: str, text: str, room: int) -> list[str]:
    """Wrapped here, not by the terminal, which would let padding start a line."""
    first, *rest = _wrap(text, room)
    return [f"  {label}".ljust(_LABEL_WIDTH) + first, *(_CONTINUED + piece for piece in rest)]


def _wrap(text: str, room: int) -> Iterator[str]:
    """Break after a space where there is one, drop nothing, and give a wide character two cells."""
    start = end = used = 0
    while end < len(text):
        used += 2 if unicodedata.east_asian_width(text[end]) in "WF" else 1
        if used > room:
            end = text.rfind(" ", (start + end) // 2, end) + 1 or end
            yield text[start:end]
            start, used = end, 0
        else:
            end += 1
    yield text[start:]


def _visible(text: str) -> str:
    """Also spell out what takes no room, such as a zero-width space in a recipient's name."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in one_line(text))


def _quoted(name: str) -> str:
    """A name such as `amount = 1` must not read as a name and its value."""
    return repr(name) if not name or " " in name or "=" in name else _visible(name)
