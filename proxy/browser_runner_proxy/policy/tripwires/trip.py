"""What a tripwire reports, and the table's columns as sets of words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from browser_runner_proxy.policy.parsing.fields import plain_name
from browser_runner_proxy.policy.tripwires import table
from browser_runner_proxy.policy.tripwires.words import word_set


class FoundIn(StrEnum):
    REQUEST = "the request"
    PATH = "the path"
    ACTION = "the action"
    VALUE = "a field's value"
    NAME = "a field's name"
    MUTATION = "a mutation's name"
    SQL = "its SQL"


@dataclass(frozen=True, slots=True)
class Trip:
    """`word` is ours, never the request's. `at` is a segment's number, or the name of a top-level field.

    `inner` is the rest of a nested field's name. `finding` says what was found, where that is more than a word.
    """

    place: FoundIn
    word: str
    at: int | str = ""
    inner: str = ""
    finding: str = ""

    @property
    def field(self) -> str:
        """The full name of the field that it is in, with dots and no index."""
        return plain_name(f"{self.at}{self.inner}")

    @property
    def kinds(self) -> frozenset[str]:
        if self.place is FoundIn.NAME and self.word in table.ADDRESS_FIELDS.split():
            return frozenset(["credentials"])
        return frozenset() if self.place is FoundIn.SQL else KINDS.get(self.word, frozenset())

    @property
    def is_act(self) -> bool:
        """Whether it is a verb, a command or SQL: something done, and not only something named."""
        return self.place is FoundIn.SQL or self.word in ACTS or self.word in (DELETE.word, SIGN_IN_LINK)

    @property
    def pays_or_sends(self) -> bool:
        return not self.kinds.isdisjoint(("paying", "sending"))

    @property
    def names_a_step(self) -> bool:
        """Whether it is a word of the path or of an action."""
        return self.place in (FoundIn.PATH, FoundIn.ACTION) and self.word != SIGN_IN_LINK

    @property
    def can_be_background(self) -> bool:
        return self.names_a_step and not self.is_act

    def __str__(self) -> str:
        meaning = f", which can mean {' or '.join(sorted(self.kinds))}" if self.kinds else ""
        return self.finding or f'{self.place} has the word "{self.word}"{meaning}'


DELETE = Trip(FoundIn.REQUEST, "DELETE", finding="it is a DELETE")
UPLOAD = Trip(FoundIn.REQUEST, "upload", finding="it uploads a file")
CROSS_SITE = Trip(FoundIn.REQUEST, "cross-site", finding="a page on another site sent it")
CSRF_TOKEN = Trip(
    FoundIn.REQUEST, "csrf-token", finding="it carries an anti-CSRF token, as a GET that changes something does"
)
UNREADABLE = Trip(FoundIn.REQUEST, "unreadable", finding="its content cannot be read for certain")
# No rule can waive it, or padding would switch the others off.
TOO_MUCH = Trip(FoundIn.REQUEST, "too-much", finding="it has too many fields to search")
SIGN_IN_LINK = "sign-in-link"

_WORDS_OF = {r.kind: word_set(r.verbs, r.commands, r.nouns, r.areas, r.endings, r.fields) for r in table.TABLE}
KINDS = {
    word: frozenset(kind for kind in _WORDS_OF if word in _WORDS_OF[kind])
    for words in _WORDS_OF.values()
    for word in words
}
KINDS |= {word: frozenset([kind]) for word, kind in table.OF_A_WHOLE.items()}
KINDS |= dict.fromkeys(word_set(table.SWITCHES), frozenset(["stopping"]))
KINDS |= {word: frozenset(["credentials"]) for word in word_set(SIGN_IN_LINK, table.ADDRESS_FIELDS) - KINDS.keys()}

VERBS = word_set(*(row.verbs for row in table.TABLE))
ACTS = VERBS | word_set(table.GET_VERBS, *(row.commands for row in table.TABLE))
NOUNS = word_set(*(row.nouns for row in table.TABLE))
SIGN_OUT = _WORDS_OF["signing out"]
SQL_WORDS = word_set("sql delete drop truncate update insert replace merge alter create grant revoke")

# What a rule's `despite` may list.
WAIVABLE = frozenset({*KINDS, *ACTS, *SQL_WORDS, CROSS_SITE.word, CSRF_TOKEN.word, UNREADABLE.word})
# A policy may still list a word that has left the table.
RETIRED = word_set(
    "card cards compose grafanaadmin live pin plan prohibitlogin scope submission tags theme themes variables"
)


def trips_of(place: FoundIn, words: Iterable[str], at: int | str, inner: str = "") -> Iterator[Trip]:
    return (Trip(place, word, at, inner) for word in sorted(words))
