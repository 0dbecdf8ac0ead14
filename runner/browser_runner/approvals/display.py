"""A question as lines for a terminal. Nothing is cut, and no text of a page or a job can pass for a line of ours."""

import unicodedata
from collections.abc import Iterator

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
_LONG = 240
_LABEL_WIDTH = 11
_CONTINUED = " " * (_LABEL_WIDTH - 2) + "| "


def waiting_notice(question: Question) -> str:
    """For a stderr that an agent may read, so it has neither the question's id nor its content."""
    return f"runner: run {question.run_id} waits for a person. See its question with `runner approvals`."


def question_lines(question: Question, width: int) -> list[str]:
    """Whatever is long comes first, so that padding cannot push the short essentials off the screen."""
    room = max(20, width - _LABEL_WIDTH - 1)
    request = _visible(f"{question.method} {question.url}".strip())
    about = {"task": question.task, "actor": question.actor, "account": question.account, "why": question.why}
    items = [("field", f"{_quoted(name)} = {_visible(value)}") for name, value in question.fields]
    items += [(label, _visible(text)) for label, text in about.items() if text]
    items.append(("request", request))
    if len(request) >= _LONG:
        items.append(("in short", f"{request[: _LONG // 2]}..."))
    items.sort(key=lambda item: len(item[1]) // _LONG, reverse=True)
    title = f"Question {question.id}: run {question.run_id} wants to {TITLES[question.kind]}"
    return [title, *(line for label, text in items for line in _labelled(label, text, room))]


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
