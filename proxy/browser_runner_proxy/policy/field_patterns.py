"""What a rule asks of a field, and whether a request meets it: yes, no, or cannot tell.

A pattern must hold for every item of a value. If it holds for only some, the answer is "cannot tell": a `write` rule
then does not apply, and a `deny` rule does.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from browser_runner_proxy.policy.globs import Glob, Match
from browser_runner_proxy.policy.parsing.fields import Field, JsonObject, Number, name_steps, scalar_text
from browser_runner_proxy.policy.parsing.paths import fold
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.tripwires.words import is_action_field, is_prose_field, leaf

# Folding can make a text 18 times as long.
_MAX_FOLDED = 4096
_MAX_ITEMS = 1_000
_CLIMBS = re.compile(r"(^|[/\\:])\.\.([/\\:]|$)")
_PLURAL = re.compile(r".*[^su]s|scope")
# No quotes, comments or routes ("%", "!"): mail servers differ in where they send those.
_ADDRESS = r"[\w.+'=-]{1,64}@[A-Za-z0-9.-]{1,253}"
_MAILBOX = re.compile(
    rf'[ ]*+(?:({_ADDRESS})|(?:"[^"@\\\r\n]*+"[ ]*|[^"@<>,;:\\()\r\n]*+)<({_ADDRESS})>)[ ]*(?:[,;]|\Z)'
)
_ADDRESS_PATTERN = re.compile(r"[^\s/:<>,;@]+@[^\s/:<>,;@]+")
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
# A thousand, where a comma marks the decimals.
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


@dataclass(frozen=True, slots=True)
class FieldPattern:
    """A field must match one of `values`, hold only addresses in `emails`, or be a number from `min` to `max`.

    With `absent`, the field may be left out. With nothing else, it must be.
    """

    name: str
    values: tuple[Glob, ...] = ()
    emails: tuple[Glob, ...] = ()
    min: Decimal | None = None
    max: Decimal | None = None
    absent: bool = False

    @property
    def is_anything(self) -> bool:
        return any(glob.is_anything for glob in self.values)

    def match(self, request: Request) -> Match:
        found = request.fields_named(self.name)
        if len(found) > _MAX_ITEMS:
            return Match.CANNOT_TELL
        if self.absent and not found:
            # Rails reads a top-level JSON member as one of the model's.
            is_wrapped = "json" in request.body.media_type and request.fields_named(leaf(self.name))
            return Match.YES if request.body.kind == "fields" and not is_wrapped else Match.CANNOT_TELL
        answers = {self._match_field(item) for item in found}
        # ASP.NET reads `amount=99&amount=99` as "99,99".
        is_joined = self.max is not None and sum(item.name == self.name for item in request.fields) > 1
        is_exact = answers == {Match.YES} and any(item.certain for item in found) and not is_joined
        if request.body.kind != "fields":
            # Anything might be in the body, except that a file or a text cannot stand in for a field of the query.
            return Match.YES if is_exact and request.body.kind != "unreadable" else Match.CANNOT_TELL
        if is_exact:
            return Match.YES
        might_be_absent = self.absent and not any(item.certain and self._is_named(item) for item in found)
        return Match.CANNOT_TELL if any(answers) or might_be_absent else Match.NO

    def _is_named(self, item: Field) -> bool:
        """Whether every server takes the item for this field. `action[]` is not `action`, but `to[]` is `to`."""
        return item.name == self.name or (
            not is_action_field(self.name) and re.sub(r"\[\d*\]$", "", item.name) == self.name
        )

    def _match_field(self, item: Field) -> Match:
        if not self._is_named(item) and len(name_steps(item.name)) > len(name_steps(self.name)):
            return Match.CANNOT_TELL
        answer = Match.YES if self.is_anything else self._match_value(item.value)
        return answer if self._is_named(item) else min(answer, Match.CANNOT_TELL)

    def _match_value(self, value: Any) -> Match:
        if not (self.values or self.emails or self.max is not None):
            return Match.NO
        if (text := scalar_text(value)) is not None:
            return self._match_text(text)
        if not isinstance(value, list) or len(value) > _MAX_ITEMS or is_action_field(self.name):
            return Match.CANNOT_TELL
        if not value:
            return Match.YES if self.emails else Match.NO
        texts = [self._text_of(item) for item in ([value] if isinstance(value, JsonObject) else value)]
        return _for_all({Match.CANNOT_TELL if text is None else self._match_text(text) for text in texts})

    def _text_of(self, item: Any) -> str | None:
        if not (self.emails and isinstance(item, JsonObject)):
            return scalar_text(item)
        texts = list(_mailbox_texts(item))
        return None if None in texts or not any(texts) else ",".join(filter(None, texts))

    def _match_text(self, text: str) -> Match:
        if self.max is not None:
            return self._match_number(text, self.max)
        if self.emails:
            return _match_addresses(self.emails, text)
        if any(glob.is_literal and glob.matches(text) for glob in self.values):
            return Match.YES
        if "@" in text and any(_ADDRESS_PATTERN.fullmatch(str(glob)) for glob in self.values):
            return _match_addresses(self.values, text)
        items = self._split(text)
        if len(items) > _MAX_ITEMS:
            return Match.CANNOT_TELL
        answer = _for_all({_match_globs(self.values, item) for item in items})
        return answer or min(_match_globs(self.values, text), Match.CANNOT_TELL)

    def _split(self, text: str) -> list[str]:
        """The items of a value that a server may read as a list. A separator in the pattern itself divides nothing."""
        if is_prose_field(self.name) or is_action_field(self.name):
            return [text]
        written = "".join(map(str, self.values))
        has_spaced_items = "://" in written or "@" in written or _PLURAL.fullmatch(leaf(self.name).lower())
        separators = "".join(set(",;|\r\n\t" + " " * bool(has_spaced_items)) - set(written))
        items = re.split(f"[{re.escape(separators)}]", text, maxsplit=_MAX_ITEMS) if separators else [text]
        return [item.strip() for item in items if item.strip()] or [text] if len(items) > 1 else items

    def _match_number(self, text: str, most: Decimal) -> Match:
        if not _NUMBER.fullmatch(text) or (_GROUPED.fullmatch(text) and not isinstance(text, Number)):
            return Match.CANNOT_TELL
        return Match.YES if (self.min or 0) <= Decimal(text) <= most else Match.NO


def _for_all(answers: set[Match]) -> Match:
    return answers.pop() if len(answers) == 1 else Match.CANNOT_TELL


def _match_globs(globs: tuple[Glob, ...], text: str) -> Match:
    # `Drafts/../Payroll` is not under `Drafts/*`.
    if any(glob.matches(text) and (glob.is_literal or not _CLIMBS.search(text)) for glob in globs):
        return Match.YES
    if len(text) > _MAX_FOLDED and not text.isascii():
        return Match.CANNOT_TELL
    text = fold(text)
    readings = {text, text.partition("\x00")[0].strip()}
    might_match = any(glob.mapped(fold).matches(reading) for glob in globs for reading in readings)
    return Match.CANNOT_TELL if might_match else Match.NO


def _match_addresses(globs: tuple[Glob, ...], text: str) -> Match:
    """Accepts only a plain list of `a@b` and `Name <a@b>`. A text with no address in it has no wrong one."""
    answers: set[Match] = set()
    start = 0
    text = text.rstrip(" ,;")
    for _ in range(_MAX_ITEMS):
        if start == len(text):
            return _for_all(answers or {Match.YES})
        if not (mailbox := _MAILBOX.match(text, start)):
            break
        address, start = (mailbox[1] or mailbox[2]).lower(), mailbox.end()
        is_listed = any(glob.mapped(str.lower).matches(address) for glob in globs)
        answers.add(Match.YES if is_listed else _match_globs(globs, address.rstrip(".")) and Match.CANNOT_TELL)
    return Match.CANNOT_TELL


def _mailbox_texts(mailbox: JsonObject, depth: int = 3) -> Iterator[str | None]:
    """The addresses in an object such as `{"name": "Ann", "email": "a@b"}`. None for a member of any other kind."""
    for key, value in mailbox:
        if isinstance(value, JsonObject) and depth:
            yield from _mailbox_texts(value, depth - 1)
        elif (text := scalar_text(value)) is None or "@" in text or not key.lower().endswith(("name", "type")):
            yield text
