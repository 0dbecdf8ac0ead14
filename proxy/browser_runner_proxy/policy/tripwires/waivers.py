"""Tripwires look at what a rule left open. Where it spells out what tripped, its author has seen the danger."""

from collections.abc import Collection, Sequence

from browser_runner_proxy.policy.globs import Glob
from browser_runner_proxy.policy.parsing.fields import plain_name
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Rule
from browser_runner_proxy.policy.tripwires.trip import CSRF_TOKEN, DELETE, UPLOAD, FoundIn, Trip
from browser_runner_proxy.policy.tripwires.words import is_csrf_field, words_in


def standing_trips(request: Request, rules: Sequence[Rule], background: Collection[str] = ()) -> list[Trip]:
    """The request's trips that none of these rules, which all match it, spells out.

    A `background` word is passed over once, where it first appears.
    """
    standing = list(request.trips)
    for word in background:
        if first := next((trip for trip in standing if trip.word == word and trip.can_be_background), None):
            standing.remove(first)
    for rule in rules:
        if standing:
            waived = _waived_by(rule, request)
            standing = [trip for trip in standing if trip not in waived]
    return standing


def spelt_out(rule: Rule, request: Request) -> set[Trip]:
    """The trips that are in a segment, a field or a mutation that the rule itself names."""
    aligned = rule.path.align(request.path)
    return {trip for trip in request.trips if _spells(rule, trip, aligned)}


def _waived_by(rule: Rule, request: Request) -> set[Trip]:
    aligned, spelt = rule.path.align(request.path), spelt_out(rule, request)
    # A rule for /pay expects an amount, and one for `action=delete` a `confirm_delete`.
    purpose = [trip for trip in spelt if _states_purpose(trip, aligned) and not rule.exact]
    kinds = {kind for trip in purpose for kind in trip.kinds}
    if any(trip.place is FoundIn.NAME and "sending" in trip.kinds for trip in spelt) or any(
        p.emails for p in rule.fields
    ):
        # A rule that limits `to` was not meant to leave `bcc` open.
        kinds -= {"sending"} if not all(pattern.is_anything for pattern in rule.fields) else set()
    words = {trip.word for trip in purpose}
    is_query = bool(rule.graphql) and all(root.kind == "query" for root in request.roots)

    def follows(trip: Trip) -> bool:
        match trip.place:
            case FoundIn.PATH:
                return _is_a_name(trip, aligned)
            case _ if is_query and trip.place is not FoundIn.REQUEST and trip.at in ("variables", ""):
                return True  # A query's variables change nothing. In a batch they have no top-level name.
            case FoundIn.NAME:
                return not kinds.isdisjoint(trip.kinds) or trip.word in words & {"send"}
            case FoundIn.ACTION | FoundIn.VALUE:
                return trip.word in words
        return trip == CSRF_TOKEN and bool(purpose)

    return spelt | {trip for trip in request.trips if _is_listed(trip, rule) or follows(trip)}


def exact_waiver(trip: Trip) -> str:
    """The entry of `despite` that waives this word in this field alone, such as "role@style.role"."""
    is_in_field = trip.place in (FoundIn.NAME, FoundIn.VALUE) and trip.field != trip.word
    return f"{trip.word}@{trip.field}" if is_in_field else trip.word


def _is_listed(trip: Trip, rule: Rule) -> bool:
    return exact_waiver(trip) in rule.despite or (trip.word in rule.despite and not rule.exact)


def _spells(rule: Rule, trip: Trip, aligned: list[Glob | None]) -> bool:
    pinned = [pattern for pattern in rule.fields if plain_name(pattern.name) == trip.field]
    match trip.place:
        case FoundIn.PATH:
            return isinstance(trip.at, int) and 0 <= trip.at < len(aligned) and _has_word(aligned[trip.at], trip.word)
        case FoundIn.ACTION | FoundIn.VALUE | FoundIn.SQL:
            return any(_has_word(value, trip.word) for pattern in pinned for value in pattern.values)
        case FoundIn.NAME:
            return bool(pinned)
        case FoundIn.MUTATION:
            names = [name for pattern in rule.graphql for name in pattern.names if name.matches(str(trip.at))]
            return any(_has_word(name, trip.word) for name in names)
    return (
        (trip == DELETE and "DELETE" in rule.methods)
        or (trip == UPLOAD and rule.uploads)
        or (trip == CSRF_TOKEN and any(is_csrf_field(p.name) or p.name == "token" for p in rule.fields))
    )


def _has_word(glob: Glob | None, word: str) -> bool:
    return glob is not None and (glob.is_literal or any(word in words_in(piece) for piece in glob.pieces))


def _states_purpose(trip: Trip, aligned: list[Glob | None]) -> bool:
    """Only the last word of a path says what it does: `/payments/**` may be no more than a project's name."""
    if trip.place is FoundIn.PATH:
        return trip.at == len(aligned) - 1
    return trip.place in (FoundIn.ACTION, FoundIn.VALUE, FoundIn.MUTATION)


def _is_a_name(trip: Trip, aligned: list[Glob | None]) -> bool:
    """In `/*/*/issues/*/comments`, the two named steps say what is done, so `payments` before them is a name."""
    assert isinstance(trip.at, int)
    here, *after = aligned[trip.at :] or [None]
    return here is not None and sum(glob is not None and glob.is_literal for glob in after) >= 2
