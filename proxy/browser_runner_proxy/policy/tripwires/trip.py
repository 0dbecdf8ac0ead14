"""What a tripwire reports, and the table's columns as sets of words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from browser_runner_proxy.policy.parsing.fields import MAX_TEXT
from browser_runner_proxy.policy.parsing.paths import fold
from browser_runner_proxy.policy.tripwires import table
from browser_runner_proxy.policy.tripwires.words import split_words, words_in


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
        return frozenset(row.kind for row in table.TABLE if self.word in WORDS_OF[row.kind])

    @property
    def is_act(self) -> bool:
        """Whether it is a verb, a command or SQL: something done, and not only something named."""
        return self == DELETE or self.word in ACTS or self.word in SQL_VERBS or self.word == "sql"

    @property
    def pays_or_sends(self) -> bool:
        return not self.kinds.isdisjoint(("paying", "sending"))

    @property
    def can_be_background(self) -> bool:
        return self.place in (Place.PATH, Place.ACTION) and not self.is_act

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


def word_set(*texts: str) -> frozenset[str]:
    return frozenset(" ".join(texts).split())


WORDS_OF = {r.kind: word_set(r.verbs, r.commands, r.nouns, r.areas, r.endings, r.fields) for r in table.TABLE}
VERBS = word_set(*(row.verbs for row in table.TABLE))
ACTS = VERBS | word_set(*(row.commands for row in table.TABLE))
NOUNS = word_set(*(row.nouns for row in table.TABLE))
_ANYWHERE = ACTS | NOUNS | word_set(*(row.areas for row in table.TABLE))
_AT_THE_END = _ANYWHERE | word_set(*(row.endings for row in table.TABLE))
WHOLE_NAMES = word_set(*(row.fields for row in table.TABLE))
SIGN_OUT = WORDS_OF["signing out"]
_SETTINGS = WORDS_OF["site settings"]
SQL_VERBS = word_set(table.SQL_VERBS)
GENERIC_STEPS = word_set(table.GENERIC_STEPS)

# What a rule's `despite` may list.
WAIVABLE = _AT_THE_END | WHOLE_NAMES | SQL_VERBS | {CROSS_SITE.word, CSRF_TOKEN.word, UNREADABLE.word}


def trips_of(place: Place, words: Iterable[str], at: int | str) -> Iterator[Trip]:
    return (Trip(place, word, at) for word in sorted(words))


def step_words(text: str, *, is_last: bool) -> frozenset[str]:
    """The table's words in one step of a path. An ending counts only as the last thing named: not in `userNote`."""
    text = text.strip()[:MAX_TEXT]
    found = words_in(text) & _ANYWHERE
    if is_last:
        for spelling in (text, fold(text)):
            named = [word for word in split_words(spelling) if word not in GENERIC_STEPS]
            found |= _AT_THE_END.intersection([*named[-1:], "".join(named)]) | _SETTINGS.intersection(named[:1])
    return found
