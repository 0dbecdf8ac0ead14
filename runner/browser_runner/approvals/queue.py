"""The queue's rows. A question leaves the state `open` once: answered, expired or withdrawn.

While it is open, `sealed` holds the question. An answer replaces it with the sealed answer, so that
write access to the database alone approves nothing; any other ending erases it.
"""

import getpass
import json
import os
from dataclasses import asdict, dataclass
from typing import Any

from browser_runner.errors import InputError
from browser_runner.store import runs
from browser_runner.store.clock import iso_time
from browser_runner.store.database import Store

_QUESTION = "question"
_ANSWER = "answer"
_CLOSED = {
    "answered": "has been answered already",
    "expired": "has expired",
    "withdrawn": "was withdrawn: its run or its request has ended",
}


@dataclass(frozen=True, slots=True, repr=False)
class Question:
    """An open question. Treat all of its text as hostile."""

    id: str
    run_id: str
    actor: str
    task: str | None
    account: str | None
    kind: str
    method: str
    url: str
    why: str
    fields: tuple[tuple[str, str], ...]
    asked_at: float
    expires_at: float

    def as_json(self) -> dict[str, Any]:
        """`fields` is an object, in which a name that repeats has the list of its values."""
        values: dict[str, list[str]] = {}
        for name, value in self.fields:
            values.setdefault(name, []).append(value)
        return asdict(self) | {
            "fields": {name: each[0] if len(each) == 1 else each for name, each in values.items()},
            "asked_at": iso_time(self.asked_at),
            "expires_at": iso_time(self.expires_at),
        }


@dataclass(frozen=True, slots=True)
class Reply:
    approved: bool
    by: str


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def add(store: Store, question: Question) -> None:
    sealed = store.keys.seal(_QUESTION, (question.id,), json.dumps(asdict(question)).encode())
    row = (question.id, question.run_id, question.asked_at, question.expires_at, sealed)
    store.execute("INSERT INTO questions VALUES (?, ?, 'open', ?, ?, ?)", *row)


def waiting(store: Store, run_id: str | None = None) -> list[Question]:
    """The questions that can still be answered, oldest first."""
    _close_stale(store)
    rows = store.execute(
        "SELECT id, sealed FROM questions WHERE state = 'open' AND run_id = COALESCE(?, run_id) ORDER BY asked_at",
        run_id,
    )
    return [_unseal(store, question_id, sealed) for question_id, sealed in rows]


def answer(store: Store, question_id: str, reply: Reply) -> Question:
    """Answer a question, and return it. Takes the whole id: a prefix might fit a question that nobody has seen."""
    _close_stale(store)
    question_id = question_id.strip().lower()
    sql = "SELECT state, sealed FROM questions WHERE id = ?"
    while rows := question_id.isalnum() and store.execute(sql, question_id):
        [(state, sealed)] = rows
        if state != "open":
            raise InputError(f"Question {question_id} {_CLOSED[state]}. Your answer changed nothing.")
        question = _unseal(store, question_id, sealed)
        content = json.dumps([reply.approved, reply.by, iso_time(store.now())]).encode()
        if _close(store, question_id, "answered", store.keys.seal(_ANSWER, (question_id,), content)):
            return question
    raise InputError(f"There is no question {question_id!r}. `runner approvals` lists those that wait.")


def is_open(store: Store, question_id: str) -> bool:
    return store.execute("SELECT state FROM questions WHERE id = ?", question_id) == [("open",)]


def settle(store: Store, question_id: str, otherwise: str) -> tuple[Reply, str] | None:
    """The reply and its time, if there is one. A question that is still open ends as `otherwise`."""
    _close(store, question_id, otherwise)
    for (sealed,) in store.execute("SELECT sealed FROM questions WHERE id = ? AND state = 'answered'", question_id):
        approved, by, at = json.loads(store.keys.unseal(_ANSWER, (question_id,), sealed))
        return Reply(approved, by), at
    return None


def _close(store: Store, question_id: str, state: str, sealed: bytes | None = None) -> bool:
    sql = "UPDATE questions SET state = ?, sealed = ? WHERE id = ? AND state = 'open' RETURNING 1"
    return bool(store.execute(sql, state, sealed, question_id))


def _close_stale(store: Store) -> None:
    # Questions before runs: a question's run is then sure to be registered already.
    rows = store.execute("SELECT id, run_id, expires_at FROM questions WHERE state = 'open'")
    live = {run.run_id for run in runs.live(store)} if rows else set()
    for question_id, run_id, expires_at in rows:
        if run_id not in live:
            _close(store, question_id, "withdrawn")
        elif expires_at <= store.now():
            _close(store, question_id, "expired")


def _unseal(store: Store, question_id: str, sealed: bytes) -> Question:
    data = json.loads(store.keys.unseal(_QUESTION, (question_id,), sealed))
    return Question(**data | {"fields": tuple(map(tuple, data["fields"]))})
