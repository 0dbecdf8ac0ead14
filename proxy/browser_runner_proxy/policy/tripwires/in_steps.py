"""The tripwires in the steps that say what a request does: its path, a route, an action or a mutation's name."""

import re
from collections.abc import Iterator, Sequence

from browser_runner_proxy.policy.parsing.fields import MAX_TEXT
from browser_runner_proxy.policy.parsing.paths import SCRIPT_SUFFIXES, Path, decode_fully, fold
from browser_runner_proxy.policy.tripwires import table
from browser_runner_proxy.policy.tripwires.trip import ACTS, KINDS, NOUNS, FoundIn, Trip, trips_of
from browser_runner_proxy.policy.tripwires.words import split_words, word_set, words_in

_AREAS = word_set(*(row.areas for row in table.TABLE))
_ANYWHERE = NOUNS | {word for word in _AREAS if KINDS[word] & {"paying", "permissions", "credentials"}}
_ENDINGS = word_set(*(row.endings for row in table.TABLE))
_GENERIC = word_set(table.GENERIC_STEPS)
WHOLES = word_set(table.WHOLES)
_ITEMS = word_set(table.ITEMS)
_READING = word_set(table.READING)
_REPORTING = word_set(table.REPORTING)
_CHANGING = word_set(table.CHANGING)
_PERSONAL = word_set(table.PERSONAL)
_FILE_FOLDERS = word_set(table.FILE_FOLDERS)
_SIGN_IN_PAGES = word_set(table.SIGN_IN_PAGES)
_PAGE_SUFFIXES = (*SCRIPT_SUFFIXES, ".html", ".htm", ".json", ".xml")
# Below anything else, as in `/users/7/auth`, it sets how that signs in.
_AUTH_OF_AN_API = re.compile(r"((api|rest|v\d+)/)*auth/?")
_ID = re.compile(r"[^a-z]*|\D*\d\D*\d.*|id", re.DOTALL)


def trips_in_path(path: Path, method: str) -> Iterator[Trip]:
    steps = [decode_fully(segment) for segment in path.segments]
    if path.is_clear and steps and is_file(steps[-1]) and not _FILE_FOLDERS.isdisjoint(steps):
        steps.pop()
    stems = [re.sub(r"(?<=.)[.;][^/]*$", "", step[:256]) for step in steps]
    # A file's suffix is dropped for finding the end, but `chat.postMessage` has none.
    found = words_of_steps(stems, may_read=method == "POST" and path_reads(path), may_end_in_name=method != "POST")
    for number, step in enumerate(steps):
        if step != stems[number]:
            found[number] |= words_in(step) & (ACTS | _ANYWHERE | _AREAS)
        # Where the path is unclear, any step may turn out to be the last.
        if not path.is_clear or step.lower().endswith(SCRIPT_SUFFIXES):
            found[number] |= words_of_steps([stems[number]], may_read=False)[0]
        if step.lower().endswith(SCRIPT_SUFFIXES):
            found[number].discard("admin")  # `admin.php` is an entrance, where `/users/7/admin` is a right.
        yield from trips_of(FoundIn.PATH, found[number], number)


def words_of_steps(steps: Sequence[str], *, may_read: bool = True, may_end_in_name: bool = False) -> list[set[str]]:
    """For each step, the table's words that count there. `may_end_in_name` is for paths such as `/users/alice`."""
    steps = [step.strip()[:MAX_TEXT] for step in steps]
    found = [set(words_in(step) & ACTS) for step in steps]
    named = [number for number, step in enumerate(steps) if not is_passed_over(step)]
    if not named or (may_read and step_reads(steps[-1])):
        return found
    last = named[-1]
    is_personal = not _PERSONAL.isdisjoint(words_in(steps[last]))
    for number, step in enumerate(steps):
        found[number] |= words_in(step) & (_ANYWHERE if is_personal or number not in named[-2:] else _ANYWHERE | _AREAS)
    if not is_personal:
        # `/issues/bulk/update` is `/issues/bulk_update`.
        found[-1] |= _AREAS.intersection([fold("".join(steps[-2:]))])
        found[last] |= _ending(steps[last]) | _of_a_whole(steps, last)
        if may_end_in_name and last and steps[last - 1].endswith("s") and last == len(steps) - 1:
            found[last - 1] |= _ending(steps[last - 1])
    return found


def _ending(step: str) -> set[str]:
    """An ending counts only as the last word: not in `userNote`. Settings also count first: `options-general`."""
    found: set[str] = set()
    for spelling in (step, fold(step)):
        named = [word for word in split_words(spelling) if word not in _GENERIC]
        found |= _ENDINGS.intersection([*named[-1:], "".join(named)]) | {"options"}.intersection(named[:1])
    return found


def _of_a_whole(steps: Sequence[str], last: int) -> set[str]:
    """`close` in `/projects/ops/close` and `/acme/ops/close`, but not in `/projects/ops/issues/7/close`."""
    found = set(words_in(steps[last]) & table.OF_A_WHOLE.keys())
    if not found or is_about(WHOLES, steps, last):
        return found
    return set() if is_about_item(steps, last) else found - {"rename", "revert"}


def is_about_item(steps: Sequence[str], last: int) -> bool:
    return is_about(_ITEMS, steps, last) and not is_about(WHOLES | {"user", "member"}, steps, last)


def is_about(nouns: frozenset[str], steps: Sequence[str], last: int) -> bool:
    """Whether one of these nouns, or its plural, is in this step or in the two before it."""
    words = [word for step in steps[max(last - 2, 0) : last + 1] for word in split_words(step)]
    return any(word in nouns or word.removesuffix("s") in nouns for word in words)


def step_reads(step: str) -> bool:
    """By its name alone, so it can excuse a noun but never make a request a read."""
    words = split_words(step)
    operation = split_words(step.rpartition(".")[2])[:1]
    says_so = not _READING.isdisjoint([*words[:1], *operation]) or words[-1:] in (("count",), ("search",), ("history",))
    says_so = says_so or step in _REPORTING
    return says_so and _CHANGING.isdisjoint(words) and ACTS.isdisjoint(words_in(step))


def path_reads(path: Path) -> bool:
    """In every reading, so that neither `/users/7.list` nor `/users.php/list` passes for one."""
    return path.is_clear and all(
        reading and step_reads(reading[-1]) for reading in path.readings if reading[-1:] != ("",)
    )


def is_sign_in(path: Path) -> bool:
    """In every reading, so that neither `/profile.login` nor `/profile.php/login` passes for one."""
    if path.is_clear and _AUTH_OF_AN_API.fullmatch("/".join(path.segments)):
        return True
    last_steps = {reading[-1] for reading in path.readings if reading} - {"", "index", "index.php"}
    return bool(last_steps) and all(_SIGN_IN_PAGES & words_in(step) for step in last_steps)


def is_id(step: str) -> bool:
    return _ID.fullmatch(fold(step[:256])) is not None


def is_passed_over(step: str) -> bool:
    return fold(step) in _GENERIC or is_id(step)


def is_file(segment: str) -> bool:
    return "." in segment.strip(".") and not segment.lower().endswith(_PAGE_SUFFIXES)
