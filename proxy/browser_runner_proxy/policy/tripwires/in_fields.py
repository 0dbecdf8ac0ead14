"""The tripwires in a write's fields: in their names, and in the values that say what is to be done."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from browser_runner_proxy.policy.parsing.fields import (
    MAX_NAME_TEXT,
    MAX_TEXT,
    Field,
    embedded_json,
    members,
    scalar_text,
)
from browser_runner_proxy.policy.parsing.paths import SCRIPT_SUFFIXES, Path, fold
from browser_runner_proxy.policy.tripwires import table
from browser_runner_proxy.policy.tripwires.in_steps import (
    WHOLES,
    is_about_item,
    is_passed_over,
    is_sign_in,
    path_reads,
    words_of_steps,
)
from browser_runner_proxy.policy.tripwires.sql import holds_sql, sql_words
from browser_runner_proxy.policy.tripwires.trip import (
    ACTS,
    KINDS,
    NOUNS,
    TOO_MUCH,
    VERBS,
    FoundIn,
    Trip,
    trips_of,
)
from browser_runner_proxy.policy.tripwires.words import (
    ACTION_FIELDS,
    is_action_field,
    is_csrf_field,
    is_prose_field,
    is_route,
    is_view_field,
    leaf,
    split_words,
    word_set,
    words_in,
)

MAX_DEPTH = 5
MAX_NAMES = 50_000
MAX_CHOICES = 100
OFF = frozenset({"0", "false", "off", "no"})

_WHOLE_NAMES = word_set(*(row.fields for row in table.TABLE))
_MODULE_FIELDS = word_set(table.MODULE_FIELDS)
_STATE_FIELDS = word_set(table.STATE_FIELDS)
_STATES = word_set(table.STATES)
_HARMFUL_IF_EMPTY = word_set(table.HARMFUL_IF_EMPTY)
_SWITCHES = word_set(table.SWITCHES)
_ADDRESS_FIELDS = word_set(table.ADDRESS_FIELDS)
ACCOUNTS = word_set(table.ACCOUNTS)
_PAGE_TEXT_FIELDS = word_set(table.PAGE_TEXT_FIELDS)
_TEXT_FIELDS = word_set(table.TEXT_FIELDS)
_EVERYDAY_FIELDS = word_set(table.EVERYDAY_FIELDS)
_DESCRIBING = word_set(table.DESCRIBING)
_CREATING = word_set(table.CREATING)
_PARTS = word_set(table.PARTS)
_REPLACING = tuple(table.REPLACING.split())
_SECRET_NAMES = word_set("secret password passwd pass pwd token apikey credentials privatekey")

_IDENTIFIER = re.compile(r"[\w$@.\[\]-]{1,100}")
# A time, a position or a path: `to=now` has no recipient.
_NO_RECIPIENT = re.compile(r"now([-+/]\w+)*|\d{13}|\d{1,4}|\d{4}-\d\d-\d\d[\d:.TZ +-]*|/[^@]*")
_SECRET_VALUE = re.compile(r"\s*(-----BEGIN [A-Z ]*PRIVATE KEY|ssh-(rsa|ed25519) |[\w+]+://[^/:@\s]+:[^/@\s]+@)")
_CODE = re.compile(r"\s*<(\?php|script)\b", re.IGNORECASE)
_CONSTANT = re.compile(r"[A-Za-z0-9]+([_.-][A-Za-z0-9]+)+")
# `content_type=application/merge-patch+json` names a format, and merges nothing.
_MEDIA_TYPE_NAMES = (("content", "type"), ("media", "type"), ("mime", "type"))
_MEDIA_TYPE = re.compile(r"[a-z]{1,20}/[\w.+-]{1,100}")
# In a call to a language model, each message's `role` says who speaks, and grants nothing.
_CHAT_FIELDS = ("messages", "input", "contents")
_SPEAKERS = ("system", "developer", "user", "assistant", "model", "tool")


@dataclass(frozen=True, slots=True, eq=False)
class Member:
    """A field, or a member of the JSON in one. `at` is the field's name, and `inner` the way from there."""

    name: str
    value: Any
    at: str
    inner: str = ""
    is_in_view: bool = False


@dataclass(frozen=True, slots=True)
class Target:
    """What the steps say about the object that a request is for."""

    is_new: bool = False
    is_item: bool = False
    is_account: bool = False
    is_sign_in: bool = False
    is_only_read: bool = False
    # The request has one field, so it is there to be changed, and is not just part of a form that is saved whole.
    has_one_field: bool = False


def trips_in_fields(fields: Sequence[Field], path: Path, method: str) -> Iterator[Trip]:
    found = list(islice((member for field in fields for member in _members(field)), MAX_NAMES))
    if len(found) == MAX_NAMES or _text_to_search(found) > MAX_NAME_TEXT:
        yield TOO_MUCH
        return
    calls = [member for member in found if _names_a_step(member)]
    yield from _in_calls(calls)
    target = _target(path, method, calls, fields)
    chats = {field.name for field in fields if field.name in _CHAT_FIELDS and type(field.value) is list}
    for member in found:
        if member.name == "role" and member.at in chats and member.value in _SPEAKERS:
            continue
        trips = (*_in_value(member, target), *trips_in_name(member, target))
        signs_in = target.is_sign_in and not any(word.startswith(_REPLACING) for word in words_in(member.name))
        yield from (trip for trip in trips if not (signs_in and _is_credential(trip)))


def _is_credential(trip: Trip) -> bool:
    return trip.word == "redirecturi" or (trip.kinds == {"credentials"} and not trip.is_act)


def has_sql(fields: Sequence[Field]) -> bool:
    found = islice((member for field in fields for member in _members(field)), MAX_NAMES)
    return any(isinstance(member.value, str) and holds_sql(member.name, member.value) for member in found)


def trips_in_sql(name: str, value: object, at: str, inner: str = "") -> Iterator[Trip]:
    if isinstance(value, str) and holds_sql(name, value):
        for word in sorted(sql_words(value)):
            yield Trip(FoundIn.SQL, word, at, inner, "its SQL is not plainly a query" * (word == "sql"))


def _members(field: Field) -> Iterator[Member]:
    """The field, and the members of any JSON in it. Keys that are data, such as file names, are not entered."""
    value = field.value if field.name in _TEXT_FIELDS else embedded_json(field.value)
    level = [Member(field.name, value, field.name, "", is_view_field(field.name))]
    for _ in range(MAX_DEPTH - 1):
        yield from level
        level = [
            Member(name, value, field.name, f"{outer.inner}.{name}", outer.is_in_view or is_view_field(name))
            for outer in level
            for name, value in islice(members(outer.value), MAX_NAMES)
            if _IDENTIFIER.fullmatch(name)
        ]
    yield from level


def _text_to_search(found: Sequence[Member]) -> int:
    """The characters to be split into words. A text that recurs is split once."""
    names = {member.name for member in found}
    if (size := sum(min(len(name), MAX_TEXT) for name in names)) > MAX_NAME_TEXT:
        return size
    choices = [
        choice for member in found if _names_a_step(member) or _names_a_state(member) for choice in _choices(member)
    ]
    return size + len(choices) + sum(min(len(text), MAX_TEXT) for text in set(choices))


def _names_a_step(member: Member) -> bool:
    if is_action_field(member.name) or is_route(Field(member.name, member.value)):
        return True
    last_word = split_words(member.name)[-1:]
    return not ACTION_FIELDS.isdisjoint(last_word) or (not member.inner and not _MODULE_FIELDS.isdisjoint(last_word))


def _names_a_state(member: Member) -> bool:
    words = split_words(member.name)
    return not _STATE_FIELDS.isdisjoint(words[-1:]) and not (
        words[-2:] in _MEDIA_TYPE_NAMES and isinstance(member.value, str) and _MEDIA_TYPE.fullmatch(member.value)
    )


def _choices(member: Member) -> list[str]:
    """One more than MAX_CHOICES, if there are too many."""
    values = member.value if type(member.value) is list else [member.value]
    return list(islice((value for value in values if isinstance(value, str)), MAX_CHOICES + 1))


def _in_calls(calls: Sequence[Member]) -> Iterator[Trip]:
    """A module's name is not the last step if an action follows it: `task=mail&action=list` sends nothing."""
    modules = [call for call in calls if "".join(split_words(call.name)) in _MODULE_FIELDS and not call.inner][:8]
    action = next((call for call in calls if not call.inner and _is_main_action(call) and call not in modules), None)
    for call in calls:
        for choice in _choices(call):
            steps = _steps(choice)
            if call in modules and action and "/" not in choice:
                found = words_of_steps([*steps, action.value])[:-1]
                # A module of settings also holds a person's folders and templates.
                found = [words if is_passed_over(action.value) else words - {"settings"} for words in found]
            else:
                before = [module.value for module in modules[:1] if call is action and isinstance(module.value, str)]
                found = words_of_steps([*before, *steps])[len(before) :]
            yield from trips_of(FoundIn.ACTION, set().union(*found), call.at, call.inner)


def _is_main_action(call: Member) -> bool:
    return split_words(call.name) in (("action",), ("act",), ("method",)) and isinstance(call.value, str)


def _steps(text: str) -> list[str]:
    return re.split("[/:]", text.strip()[:MAX_TEXT].rstrip("/"))


def _target(path: Path, method: str, calls: Sequence[Member], fields: Sequence[Field]) -> Target:
    called = [step for call in calls[:MAX_CHOICES] for text in _choices(call) for step in _steps(text)]
    # Fields can excuse something only where a script takes them: elsewhere they may be ignored.
    is_routed = not path.lenient or path.lenient[-1].endswith(SCRIPT_SUFFIXES)
    steps = [*path.lenient, *(called if is_routed else ())]
    *_, before, last = "", "", *path.lenient
    # In `/projects/ops`, the last step is a name.
    is_name = before.endswith("s") and before[:-1] in WHOLES
    is_plural = last.isalpha() and last.endswith("s") and not (is_name or last in _PARTS or words_of_steps([last])[0])
    if calls:
        creates = is_routed and all(_CREATING.intersection(split_words(step)[:1]) for step in called or [""])
    else:
        creates = is_plural or not _CREATING.isdisjoint(split_words(last)[:1])
    return Target(
        is_new=method == "POST" and creates and not any(f.name in ("id", "_method") and f.text != "" for f in fields),
        is_item=path.is_clear
        and is_about_item(steps, len(steps) - 1)
        and not any(WHOLES & words_in(s) for s in called),
        is_account=any(map(names_account, [*path.lenient, *called])),
        is_sign_in=method == "POST" and is_sign_in(path),
        is_only_read=method == "POST" and path_reads(path),
        has_one_field=len(fields) == 1,
    )


def names_account(step: str) -> bool:
    return not ACCOUNTS.isdisjoint(words_in(step))


def _in_value(member: Member, target: Target) -> Iterator[Trip]:
    name, value, where = member.name, member.value, (member.at, member.inner)
    yield from trips_in_sql(name, value, *where)
    if _names_a_step(member) or _names_a_state(member):
        if len(choices := _choices(member)) > MAX_CHOICES:
            yield TOO_MUCH
        counted = ACTS | _STATES
        if member.is_in_view or target.is_only_read:
            counted = ACTS | {"redirect", "forward"}
        if not _names_a_step(member):
            yield from trips_of(FoundIn.VALUE, {word for text in choices for word in words_in(text) & counted}, *where)
    elif isinstance(value, str):
        if _SECRET_VALUE.match(value, 0, MAX_TEXT):
            yield Trip(FoundIn.VALUE, "secret", *where, "a field holds a key, or an address with a password in it")
        elif len(value) < 64 and leaf(name) in ("key", "name") and _CONSTANT.fullmatch(value):
            # An entry of a store of settings, such as `key=STRIPE_API_KEY`.
            last_words = split_words(value)[-2:]
            yield from trips_of(FoundIn.VALUE, _SECRET_NAMES & {*last_words[-1:], "".join(last_words)}, *where)
        elif _CODE.match(value, 0, MAX_TEXT) and not is_prose_field(name):
            yield Trip(FoundIn.VALUE, "script", *where, "a field holds a script")
        elif len(value) < 32 and leaf(name) not in _TEXT_FIELDS and not member.is_in_view:
            # A button's label, or the name of an operation, such as `delete_tasks`.
            names_a_call = value.isidentifier() and not member.inner
            first = [word for word in split_words(value)[:1] if names_a_call and "deleting" in KINDS.get(word, ())]
            yield from trips_of(FoundIn.VALUE, VERBS.intersection([fold(value).strip(), *first]), *where)


def trips_in_name(member: Member, target: Target) -> Iterator[Trip]:
    name, text, where = member.name, scalar_text(member.value), (member.at, member.inner)
    # A mail filter's address is no criterion.
    only_selects = member.is_in_view and not is_action_field(name) and "@" not in (text or "")
    if only_selects or is_csrf_field(name.partition("[")[0]):
        return
    words, whole = words_in(name), _whole_name(name)
    is_off = text is not None and text[:8].lower() in OFF
    is_empty = text == "" or member.value == []
    # A button sends its name with no value. The row of a form or of JSON that is not to be deleted sends it empty too.
    describes = not _DESCRIBING.isdisjoint(split_words(name)[-1:])
    is_button = member.value == "" and not (member.inner or describes or re.search(r"\d", name))
    if not is_off and (is_button or not is_empty):
        verbs = (verb for verb in words & VERBS if not (describes and "paying" in KINDS[verb]))
        yield from trips_of(FoundIn.NAME, verbs, *where)
    if name in _PAGE_TEXT_FIELDS and not (text or "").strip():
        yield Trip(FoundIn.NAME, "delete", *where, "it saves a page with no text, which a wiki takes for deleting it")

    if is_off or is_empty:
        # `force=false` does nothing, but `private=false` and `members=[]` take something away.
        is_loss = whole in _HARMFUL_IF_EMPTY or (is_off and whole in _SWITCHES)
        is_loss = is_loss or (is_off and target.has_one_field and "publishing" in KINDS.get(whole, ()))
        found = {whole} if is_loss and not target.is_new and member.inner.count(".") <= 2 else set()
    else:
        found = {*(words & NOUNS), *_WHOLE_NAMES.intersection([whole])}
        if _is_everyday(whole, text or "", target):
            found.discard(whole)
        if whole in _ADDRESS_FIELDS and target.is_account and not target.is_only_read:
            yield Trip(FoundIn.NAME, whole, *where, "it can give an account a new address")
    if target.is_only_read:
        # These are criteria. But `/filter` creates a mail filter in some apps.
        found = {word for word in found if KINDS[word] & {"sending", "credentials"}}
    yield from trips_of(FoundIn.NAME, found, *where)


def _is_everyday(name: str, value: str, target: Target) -> bool:
    if name == "to":
        return _NO_RECIPIENT.fullmatch(value) is not None
    if name == "owner":  # Of an object that exists, a new one can take it away from the account.
        return target.is_new
    return (target.is_new or target.is_item) and not _EVERYDAY_FIELDS.isdisjoint([name, f"{name}={value[:20].lower()}"])


def _whole_name(name: str) -> str:
    """`admin` for `user[is_admin]`; `role` for `roleIds`."""
    joined = "".join(split_words(leaf(name)))
    return joined if joined in KINDS else re.sub("^(is|new|wp)|ids?$", "", joined)
