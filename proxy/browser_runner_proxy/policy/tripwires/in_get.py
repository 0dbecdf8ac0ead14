"""The tripwires of a GET. A page may be named after anything, so only what plainly acts counts here."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import unquote_plus

from browser_runner_proxy.http import HttpRequest
from browser_runner_proxy.policy.parsing.fields import MAX_TEXT, Field
from browser_runner_proxy.policy.parsing.paths import SCRIPT_SUFFIXES, Path, fold
from browser_runner_proxy.policy.shape import has_token
from browser_runner_proxy.policy.tripwires import table
from browser_runner_proxy.policy.tripwires.in_fields import ACCOUNTS, OFF, trips_in_fields, trips_in_sql
from browser_runner_proxy.policy.tripwires.in_steps import WHOLES, is_about, is_file, is_id, is_passed_over
from browser_runner_proxy.policy.tripwires.trip import ACTS, CSRF_TOKEN, SIGN_IN_LINK, SIGN_OUT, FoundIn, Trip, trips_of
from browser_runner_proxy.policy.tripwires.words import (
    ROUTE_FIELDS,
    is_action_field,
    is_csrf_field,
    is_special_page,
    split_words,
    word_set,
    words_in,
)

_VERBS = word_set(table.GET_VERBS)
_VERB_NAMES = _VERBS - word_set(table.GET_PARAMETERS)
_NAME_STARTS = word_set(table.GET_NAME_STARTS)
_ISSUED_BY_NAME = word_set(table.ISSUED_BY_NAME)
_ISSUED = word_set(table.ISSUED)
_ISSUING = word_set(table.ISSUING)
_SIGN_IN_STEPS = word_set(table.SIGN_IN_STEPS)
_SIGN_IN_TOKENS = word_set(table.SIGN_IN_TOKENS)
_CONTENT_FOLDERS = word_set(table.CONTENT_FOLDERS)
_SEARCH_FIELDS = word_set(table.SEARCH_FIELDS)
# The page after a deletion has `?delete_count=1`.
_VIEW_WORDS = word_set("filter count")
_LINK_WORDS = word_set("link token verify confirm callback email code otp once")
_DOWNLOAD_FOLDERS = word_set("files download downloads raw attachments static media")
_SUFFIX = re.compile(r"\.[a-z0-9]{1,5}$")
_OPAQUE = re.compile(r"(?=.*(\d|[a-z][A-Z]))(?=.*[A-Za-z])[\w.:=+~-]{16,}", re.ASCII)
_FLOW_ENDS = word_set("callback oauth oidc openid complete redirect")
_NOTHING_CHOSEN = {"", "-1"}


def trips_in_get(path: Path, fields: Sequence[Field]) -> Iterator[Trip]:
    # A signed token has dots in it too.
    if path.lenient and not (is_file(path.lenient[-1]) and _SUFFIX.search(path.lenient[-1])):
        yield from _in_path(path, fields)
        yield from _sign_in_link(path, fields)
    yield from _in_query(fields)
    if _carries_a_token(fields, path):
        yield CSRF_TOKEN
        # So that a rule for a list's search form does not cover its bulk actions too.
        yield from trips_in_fields(fields, path, "GET")


def _in_path(path: Path, fields: Sequence[Field]) -> Iterator[Trip]:
    # A token is known by its changes of case.
    tokens = {fold(segment) for segment in path.segments if has_token(segment)}
    steps = path.lenient
    last = next(
        (n for n in reversed(range(len(steps))) if not is_passed_over(steps[n]) and steps[n] not in tokens), None
    )
    if last is None:
        return
    # `/tags/delete` shows a tag, but `/tags/7/delete` and `/tags/delete/7` are about one.
    is_about_one = any(step.isdigit() for step in steps[max(last - 1, 0) :])
    if is_about_one or _CONTENT_FOLDERS.isdisjoint(steps[1:last] or steps[:last]):
        at = last if len(steps) == len(path.segments) else len(path.segments) - 1
        stems = [step.partition(".")[0] for step in steps]
        # `/export` and `/settings/export` name no part.
        is_whole = is_about(WHOLES, stems, last) or ACCOUNTS.issuperset(stems[:last])
        is_whole = is_whole or any(field.text == "all" for field in fields)
        exports = {"export"} & words_in(stems[last]) if is_whole else set()
        yield from trips_of(FoundIn.PATH, _acts_of_step(stems, last) | exports, at)


def _acts_of_step(steps: Sequence[str], last: int) -> set[str]:
    words = [word for word in split_words(steps[last]) if not is_passed_over(word)]
    whole = "".join(words)
    # `user_logout` and `Special:UserLogout`, but not `how-to-log-out`.
    found = {*_VERBS.intersection([whole]), *SIGN_OUT.intersection([whole, "".join(words[1:])])}
    nearby = {word for step in steps[max(last - 1, 0) :] for word in split_words(step)}
    if len(words) <= 2 and not is_csrf_field(steps[last]):
        found |= _ISSUED_BY_NAME & words_in(steps[last])
        # `create` as a step of its own opens a form.
        issues = _ISSUING.intersection(split_words(steps[last])) and words
        if issues or (whole == "token" and ACCOUNTS & nearby):
            found |= _ISSUED & nearby
    return found


def _sign_in_link(path: Path, fields: Sequence[Field]) -> Iterator[Trip]:
    """A link that signs in would switch the stored session to another person's account."""
    steps = [step for step in path.segments if step]
    signs_in = [number for number, step in enumerate(steps) if _SIGN_IN_STEPS & words_in(step) and not has_token(step)]
    if not signs_in:
        return
    # After the last such step, only words about the link itself and ids: `/auth/users/ID` shows a user.
    rest = steps[signs_in[-1] + 1 :]
    is_link = all(_is_opaque(step) or is_id(step) or _LINK_WORDS & words_in(step) for step in rest)
    in_path = is_link and any(map(_is_opaque, rest or steps[-2:-1]))
    # The code that ends an OAuth flow is good only in the browser that holds its `state`.
    ends_flow = any(field.name == "state" for field in fields) and any(_FLOW_ENDS & words_in(step) for step in steps)
    in_query = any(_holds_token(field) and not (ends_flow and field.name == "code") for field in fields)
    if in_path or in_query:
        finding = "it has a token under a sign-in path, so it may sign the browser in as someone else"
        yield Trip(FoundIn.PATH, SIGN_IN_LINK, signs_in[-1], finding=finding)


def _holds_token(field: Field) -> bool:
    words, text = split_words(field.name), field.text or ""
    is_named_so = _SIGN_IN_TOKENS.intersection(words[-1:]) and "page" not in words and not is_csrf_field(field.name)
    return bool(is_named_so) and (_is_opaque(text) or (field.name in ("token", "otp", "code") and len(text) >= 6))


def _is_opaque(text: str) -> bool:
    return has_token(text) or _OPAQUE.fullmatch(text[:MAX_TEXT]) is not None


def _in_query(fields: Sequence[Field]) -> Iterator[Trip]:
    for field in fields:
        text, words = (field.text or "").lstrip()[:MAX_TEXT], split_words(field.name)
        yield from trips_in_sql(field.name, field.value, field.name)
        if is_action_field(field.name):
            found = (words_in(text) | words_in(field.name)) & ACTS | _acts_of_step([text], 0)
            yield from trips_of(FoundIn.ACTION, found, field.name)
        elif field.name in ROUTE_FIELDS or is_special_page(field.name, text):
            steps = re.split("[/:]", text.rstrip("/"))
            yield from trips_of(FoundIn.ACTION, _acts_of_step(steps, len(steps) - 1), field.name)
        elif text.lower() not in OFF and _VIEW_WORDS.isdisjoint(words):
            whole = {"".join(words), fold(field.name.strip()[:MAX_TEXT]).partition("[")[0]}
            starts = {*words[:1], *split_words(fold(field.name.lstrip()[:MAX_TEXT]))[:1], *whole}
            yield from trips_of(FoundIn.NAME, _NAME_STARTS & starts | _VERB_NAMES & whole, field.name)


def _carries_a_token(fields: Sequence[Field], path: Path) -> bool:
    has_action = any(is_action_field(field.name) for field in fields)
    tokens = [f for f in fields if f.text and (is_csrf_field(f.name) or (has_action and f.name == "token"))]
    return bool(tokens) and not (len(fields) == 1 and _is_download(path))


def _is_download(path: Path) -> bool:
    """Some apps put their token on every link to a file."""
    if not path.is_clear or len(path.segments) < 2 or "." not in path.segments[-1]:
        return False
    *folders, name = path.segments
    words = frozenset().union(*map(words_in, folders), ["".join(split_words(name.partition(".")[0]))])
    return bool(words & _DOWNLOAD_FOLDERS) and words.isdisjoint(ACTS) and not name.lower().endswith(SCRIPT_SUFFIXES)


def search_without_token(
    http: HttpRequest, path: Path, fields: Sequence[Field]
) -> tuple[HttpRequest, list[Field]] | None:
    """If this GET is a search of a list, the same without its anti-CSRF token.

    A list whose one form serves both its search box and its bulk actions sends its token with each search. Leaving it
    out opens nothing: a job could have done so itself, and a site refuses an action that comes without one.
    """
    # A longer name, such as `filter_action`, is a button's.
    chosen = {field.text for field in fields if is_action_field(field.name) and len(split_words(field.name)) == 1}
    has_search_box = any(field.name in _SEARCH_FIELDS for field in fields)
    if not (has_search_box and chosen and chosen <= _NOTHING_CHOSEN) or any("[" in field.name for field in fields):
        return None
    kept = [field for field in fields if not (field.certain and is_csrf_field(field.name))]
    # If a person must be asked all the same, it is no search, and it needs its token.
    if any(trips_in_get(path, kept)):
        return None
    parts = [part for part in http.query.split("&") if not is_csrf_field(unquote_plus(part.partition("=")[0]))]
    return replace(http, target=f"{http.path}?{'&'.join(parts)}"), kept
