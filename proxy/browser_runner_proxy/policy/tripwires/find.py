"""Finding, in a request, the signs of an action that cannot be taken back. The words are in `table.py`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from browser_runner_proxy.policy.parsing.bodies import Body
from browser_runner_proxy.policy.parsing.fields import (
    MAX_NAME_TEXT,
    MAX_TEXT,
    Field,
    File,
    JsonObject,
    embedded_json,
    members,
    scalar_text,
)
from browser_runner_proxy.policy.parsing.graphql import UNKNOWN, Root
from browser_runner_proxy.policy.parsing.paths import Path, fold
from browser_runner_proxy.policy.tripwires import table
from browser_runner_proxy.policy.tripwires.in_path import is_download, is_sign_in, sign_out_in_path, trips_in_path
from browser_runner_proxy.policy.tripwires.trip import (
    ACTS,
    CSRF_TOKEN,
    DELETE,
    NOUNS,
    SIGN_OUT,
    SQL_VERBS,
    UNREADABLE,
    UPLOAD,
    VERBS,
    WHOLE_NAMES,
    WORDS_OF,
    Place,
    Trip,
    step_words,
    trips_of,
    word_set,
)
from browser_runner_proxy.policy.tripwires.words import ROUTE_FIELDS, is_special_page, leaf, split_words, words_in
from browser_runner_proxy.policy.tripwires.words import is_action_field as is_action_field
from browser_runner_proxy.policy.tripwires.words import is_csrf_field as is_csrf_field

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
MAX_DEPTH = 5
MAX_NAMES = 50_000
MAX_CHOICES = 100


_ACTION_FIELDS = word_set(table.ACTION_FIELDS)
_WRITE_ACTION_FIELDS = _ACTION_FIELDS | word_set(table.WRITE_ACTION_FIELDS)
_GET_FIELD_VERBS = word_set(table.GET_FIELD_VERBS)
_VIEW_WORDS = word_set(table.VIEW_WORDS)
_PAGE_TEXT_FIELDS = word_set(table.PAGE_TEXT_FIELDS)
_TEXT_FIELDS = word_set(table.TEXT_FIELDS)

_IDENTIFIER = re.compile(r"[\w$@.\[\]-]{1,100}")
_XML_CALL = re.compile(rb"(?:<methodName>|:Body>\s{0,99}<(?:\w{1,20}:)?)\s{0,99}([\w.]{1,100})")
_OFF = frozenset({"0", "false", "off", "no"})
_MOMENT = re.compile(r"now([-+/]\w+)*|\d{13}|\d{4}-\d\d-\d\d[\d:.TZ +-]*")
# In a call to a language model, each message's `role` says who speaks, and grants nothing.
_CHAT_FIELDS = ("messages", "input", "contents")
_SPEAKERS = ("system", "developer", "user", "assistant", "model", "tool")
_SIGN_IN_FIELDS = frozenset({"password", "passwd", "pwd", "pass", "email", "mail", "totp", "redirecturi"})


def find_trips(
    methods: Sequence[str], path: Path, fields: Sequence[Field], body: Body, roots: Sequence[Root]
) -> Iterator[Trip]:
    if body.kind == "unreadable":
        yield UNREADABLE
    if SAFE_METHODS.issuperset(methods):
        yield from sign_out_in_path(path)
        yield from _in_fields_of_a_get(fields)
        if _carries_a_token(fields, path):
            yield CSRF_TOKEN
            # So that a rule for a list's search form does not cover its bulk actions too.
            yield from _in_fields(fields, path)
        return
    if "DELETE" in methods:
        yield DELETE
    if body.kind == "file" or (body.kind == "text" and methods[0] == "PUT") or any(map(_is_upload, fields)):
        yield UPLOAD
    if UNKNOWN in roots:
        yield UNREADABLE
    yield from trips_in_path(path)
    yield from _in_fields(fields, path)
    if body.kind == "text":
        yield from trips_in_actions(_xml_actions(body.content))
    for root in roots:
        if root.kind == "mutation":
            yield from trips_of(Place.MUTATION, step_words(root.name, is_last=True), root.name)
            for argument in root.arguments:
                yield from _in_name(argument, None, argument)


def trips_in_actions(actions: Iterable[Field]) -> Iterator[Trip]:
    for action in actions:
        yield from trips_of(Place.ACTION, step_words(action.value, is_last=True), action.name)


def _is_upload(field: Field) -> bool:
    return isinstance(field.value, File) or (field.name in ("format", "encoding") and field.value == "base64")


def _in_fields(fields: Sequence[Field], path: Path) -> Iterator[Trip]:
    named = list(islice(((name, value, field.name) for field in fields for name, value in _nested(field)), MAX_NAMES))
    if len(named) == MAX_NAMES or _text_to_search(named) > MAX_NAME_TEXT:
        yield UNREADABLE
        return
    signs_in = is_sign_in(path)
    chats = {field.name for field in fields if field.name in _CHAT_FIELDS and type(field.value) is list}
    for name, value, at in named:
        if name == "role" and at in chats and value in _SPEAKERS:
            continue
        if not (signs_in and "".join(split_words(leaf(name))) in _SIGN_IN_FIELDS):
            yield from _in_value(name, value, at)
            yield from _in_name(name, scalar_text(value), at)


def _in_fields_of_a_get(fields: Sequence[Field]) -> Iterator[Trip]:
    for field in fields:
        text, words = (field.text or "").lstrip()[:MAX_TEXT], split_words(field.name)
        if is_action_field(field.name):
            yield from trips_of(Place.ACTION, (words_in(text) | words_in(field.name)) & ACTS, field.name)
        elif "sql" in words:
            yield from trips_of(Place.ACTION, SQL_VERBS.intersection(split_words(fold(text))[:1]), field.name)
        elif field.name in ROUTE_FIELDS or is_special_page(field.name, text):
            last_step = "".join(split_words(re.split("[/:]", text)[-1]))
            yield from trips_of(Place.ACTION, SIGN_OUT.intersection([last_step]), field.name)
        elif text.lower() not in _OFF and _VIEW_WORDS.isdisjoint(words):
            starts = [*words[:1], *split_words(fold(field.name.lstrip()[:MAX_TEXT]))[:1], "".join(words)]
            yield from trips_of(Place.NAME, _GET_FIELD_VERBS.intersection(starts), field.name)


def _carries_a_token(fields: Sequence[Field], path: Path) -> bool:
    has_action = any(is_action_field(field.name) for field in fields)
    tokens = [f for f in fields if f.text and (is_csrf_field(f.name) or (has_action and f.name == "token"))]
    return bool(tokens) and not (len(fields) == 1 and is_download(path))


def _nested(field: Field) -> Iterator[tuple[str, object]]:
    """The field, and the members of any JSON in it. Keys that are data, such as file names, are not entered."""
    level = [(field.name, field.value if field.name in _TEXT_FIELDS else embedded_json(field.value))]
    for _ in range(MAX_DEPTH - 1):
        yield from level
        level = [member for _, value in level for member in members(value) if _IDENTIFIER.fullmatch(member[0])]
    yield from level


def _text_to_search(named: Sequence[tuple[str, object, str]]) -> int:
    """The characters to be split into words. A text that recurs is split once."""
    texts = {name for name, _, _ in named}
    if (size := sum(min(len(text), MAX_TEXT) for text in texts)) > MAX_NAME_TEXT:
        return size
    picking = set(filter(_picks_an_action, texts))
    choices = [choice for name, value, _ in named if name in picking for choice in _choices(value)[:MAX_CHOICES]]
    return size + len(choices) + sum(min(len(text), MAX_TEXT) for text in {c for c in choices if isinstance(c, str)})


def _xml_actions(content: bytes) -> list[Field]:
    """The call in an XML-RPC or SOAP body."""
    return [Field("(body)", call[1].decode()) for call in islice(_XML_CALL.finditer(content), MAX_CHOICES)]


def _picks_an_action(name: str) -> bool:
    return is_action_field(name) or not _WRITE_ACTION_FIELDS.isdisjoint(split_words(name)[-1:])


def _choices(value: object) -> list[object]:
    return value if isinstance(value, list) and not isinstance(value, JsonObject) else [value]


def _in_value(name: str, value: object, at: str) -> Iterator[Trip]:
    is_action = is_action_field(name) or is_special_page(name, value)
    if is_action or _picks_an_action(name):
        choices = _choices(value)
        if len(choices) > MAX_CHOICES:
            yield UNREADABLE
        for choice in choices[:MAX_CHOICES]:
            if isinstance(choice, str):
                yield from trips_of(Place.ACTION, step_words(choice, is_last=is_action or choice[:1] == "/"), at)
    elif isinstance(value, str) and len(value) < 32 and leaf(name) not in _TEXT_FIELDS:
        yield from trips_of(Place.ACTION, VERBS.intersection([fold(value).strip()]), at)


def _in_name(name: str, text: str | None, at: str) -> Iterator[Trip]:
    """`text` is None for a value that is not a single one."""
    if is_csrf_field(name.partition("[")[0]):
        return
    words, whole = words_in(name), _whole_name(name)
    is_off = text is not None and text[:8].lower() in _OFF
    # A button sends its name with no value, while a box that is not ticked sends "0".
    if not is_off:
        yield from trips_of(Place.NAME, words & VERBS, at)
    if name in _PAGE_TEXT_FIELDS and not (text or "").strip():
        yield Trip(Place.NAME, "delete", at)
    if text == "":
        return
    yield from trips_of(Place.NAME, words & NOUNS, at)
    # `admin=false` takes a right away, but `force=false` does nothing, and `to=now` has no recipient.
    is_idle = (is_off and whole in WORDS_OF["deleting"]) or (whole == "to" and _MOMENT.fullmatch(text or ""))
    if whole in WHOLE_NAMES and not is_idle:
        yield Trip(Place.NAME, whole, at)


def _whole_name(name: str) -> str:
    """`admin` for `user[is_admin]`; `role` for `roleIds`."""
    joined = "".join(split_words(leaf(name)))
    return joined if joined in WHOLE_NAMES else re.sub("^(is|new|wp)|ids?$", "", joined)
