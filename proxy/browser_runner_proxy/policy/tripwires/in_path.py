"""The tripwires in a request's path."""

import re
from collections.abc import Iterator

from browser_runner_proxy.policy.parsing.paths import SCRIPT_SUFFIXES, Path, decode_fully, fold
from browser_runner_proxy.policy.tripwires import table
from browser_runner_proxy.policy.tripwires.trip import (
    ACTS,
    GENERIC_STEPS,
    SIGN_OUT,
    Place,
    Trip,
    step_words,
    trips_of,
    word_set,
)
from browser_runner_proxy.policy.tripwires.words import split_words, words_in

_FILE_FOLDERS = word_set(table.FILE_FOLDERS)
_CONTENT_FOLDERS = word_set(table.CONTENT_FOLDERS)
_SIGN_IN_PAGES = word_set(table.SIGN_IN_PAGES)
_PAGE_SUFFIXES = (*SCRIPT_SUFFIXES, ".html", ".htm", ".json", ".xml")
_MAY_SIGN_OUT = re.compile("log|sign|session")
_ID = re.compile(r"[^a-z]*|\D*\d\D*\d.*|id", re.DOTALL)


def trips_in_path(path: Path) -> Iterator[Trip]:
    steps = [decode_fully(segment) for segment in path.segments]
    if path.is_clear and steps and _is_file(steps[-1]) and not _FILE_FOLDERS.isdisjoint(steps):
        steps.pop()
    stems = [re.sub(r"(?<=.)[.;][^/]*$", "", step[:256]) for step in steps]
    named = [number for number, stem in enumerate(stems) if not _is_passed_over(fold(stem))]
    for number, step in enumerate(steps):
        found = step_words(step, is_last=False)
        # Where the path is unclear, any step may turn out to be the last.
        if number in named[-1:] or not path.is_clear or step.lower().endswith(SCRIPT_SUFFIXES):
            found |= step_words(stems[number], is_last=True)
        yield from trips_of(Place.PATH, found, number)


def is_sign_in(path: Path) -> bool:
    """In every reading, so that neither `/profile.login` nor `/profile.php/login` passes for one."""
    last_steps = {reading[-1] for reading in path.readings if reading} - {"", "index", "index.php"}
    return bool(last_steps) and all(_SIGN_IN_PAGES & words_in(step) for step in last_steps)


def _is_passed_over(step: str) -> bool:
    return step in GENERIC_STEPS or _ID.fullmatch(step) is not None


def _is_file(segment: str) -> bool:
    return "." in segment.strip(".") and not segment.lower().endswith(_PAGE_SUFFIXES)


def sign_out_in_path(path: Path) -> Iterator[Trip]:
    """The only words that trip in a GET's path: `/posts/7/delete` is nearly always a page that asks first."""
    if not _MAY_SIGN_OUT.search(fold(decode_fully("/".join(path.segments)))):
        return
    steps = [step for step in path.lenient if not _is_passed_over(step[:256])]
    if not steps or _is_file(steps[-1]) or not _CONTENT_FOLDERS.isdisjoint(steps[1:-1] or steps[:-1]):
        return
    words = [word for word in split_words(steps[-1].partition(".")[0]) if word not in GENERIC_STEPS]
    # `user_logout` and `Special:UserLogout`, but not `how-to-log-out`.
    for word in sorted(SIGN_OUT.intersection(["".join(words), "".join(words[1:])])):
        yield Trip(Place.PATH, word, len(path.segments) - 1)


def is_download(path: Path) -> bool:
    """Some apps put their token on every link to a file."""
    if not path.is_clear or len(path.segments) < 2 or "." not in path.segments[-1]:
        return False
    *folders, name = path.segments
    words = frozenset().union(*map(words_in, folders), ["".join(split_words(name.partition(".")[0]))])
    is_served = not words.isdisjoint(("files", "download", "downloads", "raw", "attachments", "static", "media"))
    return is_served and words.isdisjoint(ACTS) and not name.lower().endswith(SCRIPT_SUFFIXES)
