"""The lasting rules that a person has taught: one sealed record for each session.

A rule is kept as the table that a policy file would hold, and a site's background words as `{"background": ...}`.
The record outlives the session's expiry, so that signing in again loses nothing, and goes when it is revoked.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from browser_runner.errors import InputError, RunnerError
from browser_runner.store.clock import iso_time
from browser_runner.store.database import Store

MAX_RULES = 1_000
_PURPOSE = "taught rules"
_VERSION = 1


@dataclass(frozen=True, slots=True)
class WriteScope:
    """The runs that a taught `write` rule applies to: those of one actor, under the policy with this digest."""

    policy: str
    actor: str


@dataclass(frozen=True, slots=True)
class TaughtRule:
    """`number` names the rule to `forget`, and is never reused. Only a `write` rule has a `scope`."""

    number: int
    table: Mapping[str, Any]
    by: str
    at: str
    scope: WriteScope | None = None

    def applies_to(self, scope: WriteScope | None) -> bool:
        """Whether a run with this scope gets the rule. A run with none, such as a grant's, gets no write."""
        return self.scope is None or self.scope == scope


@dataclass(slots=True)
class _Record:
    last_number: int = 0
    rules: list[TaughtRule] = field(default_factory=list)


def add(
    store: Store, session: str, tables: Sequence[Mapping[str, Any]], by: str, scope: WriteScope | None = None
) -> list[TaughtRule]:
    """Store rules for a session, and return them. One that is there already keeps its number."""
    with _transaction(store, session):
        return add_in_transaction(store, session, tables, by, scope)


def add_in_transaction(
    store: Store, session: str, tables: Sequence[Mapping[str, Any]], by: str, scope: WriteScope | None
) -> list[TaughtRule]:
    """`add`, for a caller that holds the session's transaction."""
    with _changing(store, session) as record:
        if not store.execute("SELECT 1 FROM sessions WHERE name = ?", session):
            raise InputError(f"There is no session {session!r} to keep the rule with.")
        return [_add_one(record, table, by, iso_time(store.now()), scope) for table in tables]


def read(store: Store, session: str) -> list[TaughtRule]:
    """All of a session's rules, oldest first."""
    return _open(store, session).rules


def revision(store: Store, session: str) -> bytes | None:
    """A value that changes whenever the session's rules do. It is quick to read, and needs no key."""
    # A sealed record begins with a random nonce.
    rows = store.execute("SELECT substr(sealed, 1, 32) FROM taught_rules WHERE session = ?", session)
    return bytes(rows[0][0]) if rows else None


def forget(store: Store, session: str, number: int) -> TaughtRule:
    """Delete one rule, and return it. Live runs lose it from their next request on."""
    with _transaction(store, session), _changing(store, session) as record:
        for rule in record.rules:
            if rule.number == number:
                record.rules.remove(rule)
                return rule
        raise InputError(f"The session {session!r} has no rule {number}. `runner session rules {session}` lists them.")


def forget_all(store: Store, session: str) -> bool:
    """Delete a session's rules, and say if it had any. It needs no key. Call it in the session's transaction."""
    return bool(store.execute("DELETE FROM taught_rules WHERE session = ? RETURNING 1", session))


def _add_one(record: _Record, table: Mapping[str, Any], by: str, at: str, scope: WriteScope | None) -> TaughtRule:
    if table.get("tier") != "write":
        scope = None
    elif scope is None:
        raise InputError("A lasting write rule belongs to one policy and actor, and this one has none.")
    for rule in record.rules:
        if (rule.table, rule.scope) == (table, scope):
            return rule
    if len(record.rules) >= MAX_RULES:
        raise InputError(f"A session keeps at most {MAX_RULES:,} taught rules. Move some to a policy, and forget them.")
    record.last_number += 1
    record.rules.append(TaughtRule(record.last_number, table, by, at, scope))
    return record.rules[-1]


def _transaction(store: Store, session: str) -> AbstractContextManager[None]:
    """The session's own transaction, so that a rule cannot be added behind a revocation."""
    _ = store.keys  # A keyring may wait for a person: not while the database is locked.
    return store.transaction(f"session {session}")


@contextmanager
def _changing(store: Store, session: str) -> Iterator[_Record]:
    record = _open(store, session)
    yield record
    sealed = store.keys.seal(_PURPOSE, (session,), json.dumps({"v": _VERSION, **asdict(record)}).encode())
    sql = "INSERT INTO taught_rules VALUES (?, ?) ON CONFLICT (session) DO UPDATE SET sealed = excluded.sealed"
    store.execute(sql, session, sealed)


def _open(store: Store, session: str) -> _Record:
    if not (rows := store.execute("SELECT sealed FROM taught_rules WHERE session = ?", session)):
        return _Record()
    data = json.loads(store.keys.unseal(_PURPOSE, (session,), rows[0][0]))
    if data["v"] != _VERSION:
        raise RunnerError(f"The rules taught for {session!r} have format {data['v']}. Upgrade browser-runner.")
    rules = [TaughtRule(**rule | {"scope": rule["scope"] and WriteScope(**rule["scope"])}) for rule in data["rules"]]
    return _Record(data["last_number"], rules)
