"""Finding, in a request, the signs of an action that cannot be taken back. The words are in `tripwire_table.py`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from browser_runner_proxy.policy import tripwire_table as table
from browser_runner_proxy.policy.bodies import Body
from browser_runner_proxy.policy.fields import (
    MAX_NAME_TEXT,
    Field,
    File,
    JsonObject,
    embedded_json,
    members,
    scalar_text,
)
from browser_runner_proxy.policy.operations import UNKNOWN, Root
from browser_runner_proxy.policy.paths import SCRIPT_SUFFIXES, Path, decode_fully, fold
from browser_runner_proxy.policy.words import MAX_TEXT, leaf, split_words, words_in

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
MAX_DEPTH = 5
MAX_NAMES = 50_000
MAX_CHOICES = 100


class Place(StrEnum):
    REQUEST = "the request"
    PATH = "the path"
    ACTION = "an action field"
    NAME = "a field's name"
    MUTATION = "a mutation's name"


@dataclass(frozen=True, slots=True)
class Trip:
    """`word` comes from the table. `at` is where it was found: a segment's number, or a field's name."""

    place: Place
    word: str
    at: int | str = ""

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(row.kind for row in table.TABLE if self.word in _WORDS_OF[row.kind])

    def __str__(self) -> str:
        if self.place is Place.REQUEST:
            return _REQUEST_TRIPS[self]
        return f'{self.place} has the word "{self.word}" ({" or ".join(sorted(self.kinds)) or "SQL"})'


DELETE = Trip(Place.REQUEST, "DELETE")
UPLOAD = Trip(Place.REQUEST, "upload")
CROSS_SITE = Trip(Place.REQUEST, "cross-site")
CSRF_TOKEN = Trip(Place.REQUEST, "csrf-token")
UNREADABLE = Trip(Place.REQUEST, "unreadable")
_REQUEST_TRIPS = {
    DELETE: "it is a DELETE",
    UPLOAD: "it uploads a file",
    CROSS_SITE: "a page on another site sent it",
    CSRF_TOKEN: "it carries an anti-CSRF token, as a GET that changes something does",
    UNREADABLE: "its content cannot be read for certain",
}


def _set(*texts: str) -> frozenset[str]:
    return frozenset(" ".join(texts).split())


_WORDS_OF = {r.kind: _set(r.verbs, r.commands, r.nouns, r.areas, r.endings, r.fields) for r in table.TABLE}
_VERBS = _set(*(row.verbs for row in table.TABLE))
_ACTS = _VERBS | _set(*(row.commands for row in table.TABLE))
_NOUNS = _set(*(row.nouns for row in table.TABLE))
_ANYWHERE = _ACTS | _NOUNS | _set(*(row.areas for row in table.TABLE))
_AT_THE_END = _ANYWHERE | _set(*(row.endings for row in table.TABLE))
_WHOLE_NAMES = _set(*(row.fields for row in table.TABLE))
_SIGN_OUT = _WORDS_OF["signing out"]
_ACTION_FIELDS = _set(table.ACTION_FIELDS)
_WRITE_ACTION_FIELDS = _ACTION_FIELDS | _set(table.WRITE_ACTION_FIELDS)
_GET_FIELD_VERBS = _set(table.GET_FIELD_VERBS)
_SQL_VERBS = _set(table.SQL_VERBS)
_PAGE_TEXT_FIELDS = _set(table.PAGE_TEXT_FIELDS)
_CSRF_WORDS = _set(table.CSRF_WORDS)
_GENERIC_STEPS = _set(table.GENERIC_STEPS)
_FILE_FOLDERS = _set(table.FILE_FOLDERS)
_CONTENT_FOLDERS = _set(table.CONTENT_FOLDERS)
_SIGN_IN_PAGES = _set(table.SIGN_IN_PAGES)
_TEXT_FIELDS = _set(table.TEXT_FIELDS)

# What a rule's `despite` may list.
WAIVABLE = _AT_THE_END | _WHOLE_NAMES | _SQL_VERBS | {CROSS_SITE.word, CSRF_TOKEN.word, UNREADABLE.word}

_PAGE_SUFFIXES = (*SCRIPT_SUFFIXES, ".html", ".htm", ".json", ".xml")
_MAY_SIGN_OUT = re.compile("log|sign|session")
_ID = re.compile(r"[^a-z]*|\D*\d\D*\d.*|id", re.DOTALL)
_IDENTIFIER = re.compile(r"[\w$@.\[\]-]{1,100}")
_XML_CALL = re.compile(rb"(?:<methodName>|:Body>\s{0,99}<(?:\w{1,20}:)?)\s{0,99}([\w.]{1,100})")
_ROUTE_FIELDS = frozenset({"route", "r", "controller", "mode", "page"})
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
        yield from _sign_out_in_path(path)
        yield from _in_fields_of_a_get(fields, path)
        return
    if "DELETE" in methods:
        yield DELETE
    if body.kind == "file" or (body.kind == "text" and methods[0] == "PUT") or any(map(_is_upload, fields)):
        yield UPLOAD
    if UNKNOWN in roots:
        yield UNREADABLE
    yield from _in_path(path)
    named = list(islice(((name, value, field.name) for field in fields for name, value in _nested(field)), MAX_NAMES))
    if len(named) == MAX_NAMES or _text_to_search(named) > MAX_NAME_TEXT:
        yield UNREADABLE
        return
    if body.kind == "text":
        yield from trips_in_actions(_xml_actions(body.content))
    signs_in = is_sign_in(path)
    chats = {field.name for field in fields if field.name in _CHAT_FIELDS and type(field.value) is list}
    for name, value, at in named:
        if name == "role" and at in chats and value in _SPEAKERS:
            continue
        if not (signs_in and "".join(split_words(leaf(name))) in _SIGN_IN_FIELDS):
            yield from _in_value(name, value, at)
            yield from _in_name(name, scalar_text(value), at)
    for root in roots:
        if root.kind == "mutation":
            yield from _trips(Place.MUTATION, _step_words(root.name, is_last=True), root.name)
            for argument in root.arguments:
                yield from _in_name(argument, None, argument)


def trips_in_actions(actions: Iterable[Field]) -> Iterator[Trip]:
    for action in actions:
        yield from _trips(Place.ACTION, _step_words(action.value, is_last=True), action.name)


def is_action_field(name: str) -> bool:
    """`bulk_action` and `do[save]` pick an action; `sort_method` and `filter[op]` do not."""
    first = split_words(name.partition("[")[0])
    return split_words(name)[-1:] == ("action",) or (len(first) == 1 and first[0] in _ACTION_FIELDS)


def is_csrf_field(name: str) -> bool:
    return name == "_token" or not _CSRF_WORDS.isdisjoint(words_in(name))


def _trips(place: Place, words: Iterable[str], at: int | str) -> Iterator[Trip]:
    return (Trip(place, word, at) for word in sorted(words))


def _is_upload(field: Field) -> bool:
    return isinstance(field.value, File) or (field.name in ("format", "encoding") and field.value == "base64")


def _step_words(text: str, *, is_last: bool) -> frozenset[str]:
    """The table's words in one step of a path. An ending counts only as the last thing named: not in `userNote`."""
    text = text.strip()[:MAX_TEXT]
    found = words_in(text) & _ANYWHERE
    if is_last:
        for spelling in (text, fold(text)):
            named = [word for word in split_words(spelling) if word not in _GENERIC_STEPS]
            found |= _AT_THE_END.intersection([*named[-1:], "".join(named)])
    return found


def _in_path(path: Path) -> Iterator[Trip]:
    steps = [decode_fully(segment) for segment in path.segments]
    if path.is_clear and steps and _is_file(steps[-1]) and not _FILE_FOLDERS.isdisjoint(steps):
        steps.pop()
    stems = [re.sub(r"(?<=.)[.;][^/]*$", "", step[:256]) for step in steps]
    named = [number for number, stem in enumerate(stems) if not _is_passed_over(fold(stem))]
    for number, step in enumerate(steps):
        found = _step_words(step, is_last=False)
        # Where the path is unclear, any step may turn out to be the last.
        if number in named[-1:] or not path.is_clear or step.lower().endswith(SCRIPT_SUFFIXES):
            found |= _step_words(stems[number], is_last=True)
        yield from _trips(Place.PATH, found, number)


def is_sign_in(path: Path) -> bool:
    """In every reading, so that neither `/profile.login` nor `/profile.php/login` passes for one."""
    last_steps = {reading[-1] for reading in path.readings if reading} - {"", "index", "index.php"}
    return bool(last_steps) and all(_SIGN_IN_PAGES & words_in(step) for step in last_steps)


def _is_passed_over(step: str) -> bool:
    return step in _GENERIC_STEPS or _ID.fullmatch(step) is not None


def _is_file(segment: str) -> bool:
    return "." in segment.strip(".") and not segment.lower().endswith(_PAGE_SUFFIXES)


def _sign_out_in_path(path: Path) -> Iterator[Trip]:
    """The only words that trip in a GET's path: `/posts/7/delete` is nearly always a page that asks first."""
    if not _MAY_SIGN_OUT.search(fold(decode_fully("/".join(path.segments)))):
        return
    steps = [step for step in path.lenient if not _is_passed_over(step[:256])]
    if not steps or _is_file(steps[-1]) or not _CONTENT_FOLDERS.isdisjoint(steps[1:-1] or steps[:-1]):
        return
    words = [word for word in split_words(steps[-1].partition(".")[0]) if word not in _GENERIC_STEPS]
    # `user_logout` and `Special:UserLogout`, but not `how-to-log-out`.
    for word in sorted(_SIGN_OUT.intersection(["".join(words), "".join(words[1:])])):
        yield Trip(Place.PATH, word, len(path.segments) - 1)


def _in_fields_of_a_get(fields: Sequence[Field], path: Path) -> Iterator[Trip]:
    has_action = False
    for field in fields:
        text, words = (field.text or "").lstrip()[:MAX_TEXT], split_words(field.name)
        if is_action_field(field.name):
            has_action = True
            yield from _trips(Place.ACTION, (words_in(text) | words_in(field.name)) & _ACTS, field.name)
        elif "sql" in words:
            yield from _trips(Place.ACTION, _SQL_VERBS.intersection(split_words(fold(text))[:1]), field.name)
        elif field.name in _ROUTE_FIELDS or _is_special_page(field.name, text):
            last_step = "".join(split_words(re.split("[/:]", text)[-1]))
            yield from _trips(Place.ACTION, _SIGN_OUT.intersection([last_step]), field.name)
        elif text.lower() not in _OFF and "filter" not in words:
            starts = [*words[:1], *split_words(fold(field.name.lstrip()[:MAX_TEXT]))[:1], "".join(words)]
            yield from _trips(Place.NAME, _GET_FIELD_VERBS.intersection(starts), field.name)
    tokens = [f for f in fields if f.text and (is_csrf_field(f.name) or (has_action and f.name == "token"))]
    if tokens and not (len(fields) == 1 and _is_download(path)):
        yield CSRF_TOKEN


def _is_special_page(name: str, value: object) -> bool:
    """A wiki routes to its own functions by title."""
    return name == "title" and isinstance(value, str) and value[:8].lower() == "special:"


def _is_download(path: Path) -> bool:
    """Some apps put their token on every link to a file."""
    if not path.is_clear or len(path.segments) < 2 or "." not in path.segments[-1]:
        return False
    *folders, name = path.segments
    words = frozenset().union(*map(words_in, folders), ["".join(split_words(name.partition(".")[0]))])
    is_served = not words.isdisjoint(("files", "download", "downloads", "raw", "attachments", "static", "media"))
    return is_served and words.isdisjoint(_ACTS) and not name.lower().endswith(SCRIPT_SUFFIXES)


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
    is_action = is_action_field(name) or _is_special_page(name, value)
    if is_action or _picks_an_action(name):
        choices = _choices(value)
        if len(choices) > MAX_CHOICES:
            yield UNREADABLE
        for choice in choices[:MAX_CHOICES]:
            if isinstance(choice, str):
                yield from _trips(Place.ACTION, _step_words(choice, is_last=is_action), at)
    elif isinstance(value, str) and len(value) < 32 and leaf(name) not in _TEXT_FIELDS:
        yield from _trips(Place.ACTION, _VERBS.intersection([fold(value).strip()]), at)


def _in_name(name: str, text: str | None, at: str) -> Iterator[Trip]:
    """`text` is None for a value that is not a single one."""
    if is_csrf_field(name.partition("[")[0]):
        return
    words, whole = words_in(name), _whole_name(name)
    is_off = text is not None and text[:8].lower() in _OFF
    # A button sends its name with no value, while a box that is not ticked sends "0".
    if not is_off:
        yield from _trips(Place.NAME, words & _VERBS, at)
    if name in _PAGE_TEXT_FIELDS and not (text or "").strip():
        yield Trip(Place.NAME, "delete", at)
    if text == "":
        return
    yield from _trips(Place.NAME, words & _NOUNS, at)
    # `admin=false` takes a right away, but `force=false` does nothing, and `to=now` has no recipient.
    is_idle = (is_off and whole in _WORDS_OF["deleting"]) or (whole == "to" and _MOMENT.fullmatch(text or ""))
    if whole in _WHOLE_NAMES and not is_idle:
        yield Trip(Place.NAME, whole, at)


def _whole_name(name: str) -> str:
    """`admin` for `user[is_admin]`; `role` for `roleIds`."""
    joined = "".join(split_words(leaf(name)))
    return joined if joined in _WHOLE_NAMES else re.sub("^(is|new|wp)|ids?$", "", joined)
