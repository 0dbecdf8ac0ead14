"""The queue's rows. A question leaves the state `open` once: answered, expired or withdrawn.

While it is open, `sealed` holds the question. An answer replaces it with the sealed answer, so that
write access to the database alone approves nothing; any other ending erases it.
"""

import getpass
import json
import os
from dataclasses import asdict, dataclass
from typing import Any, Literal

from browser_runner.errors import InputError
from browser_runner.store import runs, taught_rules
from browser_runner.store.clock import iso_time
from browser_runner.store.database import Store
from browser_runner_proxy.interfaces import Like, RuleChoices, RuleTable
from browser_runner_proxy.policy.drafts import rule_lines

_QUESTION = "question"
_ANSWER = "answer"
_CLOSED = {
    "answered": "has been answered already",
    "expired": "has expired",
    "withdrawn": "was withdrawn: its run or its request has ended",
}


@dataclass(frozen=True, slots=True)
class Reply:
    """An answer to a question. With `like` it also covers the request's shape: a yes as `tier`, up to `max` in a run.

    A client sets `by`, and sets `from_operator` only where neither an agent nor a service's client can have made the
    reply. No other reply can teach a lasting write.
    """

    approved: bool
    by: str = ""
    like: Like | None = None
    tier: Literal["read", "write"] = "write"
    max: int | None = None
    from_operator: bool = False


@dataclass(frozen=True, slots=True, repr=False)
class Question:
    """An open question. Treat all of its text as hostile.

    `count` requests are held on it. `needs_terminal` marks one from an agent's run, which a command may approve only
    at a terminal. `session` and `policy`, a digest, say where a lasting rule would be kept.
    """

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
    risky_fields: tuple[int, ...] | None = None
    choices: RuleChoices | None = None
    listable: bool = False
    count: int = 1
    needs_terminal: bool = False
    session: str | None = None
    policy: str | None = None

    @property
    def rule(self) -> str | None:
        """The request's shape as a rule in TOML: what a yes would teach by default. None if it has no shape."""
        rules = self.choices.rules if self.choices else {}
        return next((rule_text(rules[tier]) for tier in ("write", "read", "deny") if tier in rules), None)

    def likes(self, tier: str, *, from_operator: bool = True) -> tuple[Like, ...]:
        """For how long the shape may be taught as "read", "write" or "deny". Empty if it may not be."""
        if self.choices is None or tier not in self.choices.rules:
            return ()
        may_last = tier in self.choices.lasting and self.session is not None
        if tier == "write":
            may_last = may_last and from_operator and self.policy is not None
        return ("run", "always") if may_last else ("run",)

    def rule_for(self, reply: Reply) -> RuleTable | None:
        """The rule that a reply teaches, if any. Raises InputError for a reply that this question does not take."""
        _check_reply(reply)
        if reply.like is None:
            return None
        if self.choices is None:
            raise InputError(f"Question {self.id} has no shape to make a rule from. Answer it with a plain yes or no.")
        tier = reply.tier if reply.approved else "deny"
        if reply.like not in self.likes(tier, from_operator=reply.from_operator):
            raise InputError(f"Question {self.id}: {self._why_not(self.choices, tier, reply.like)}. It is still open.")
        return {**self.choices.rules[tier], **({} if reply.max is None else {"max": reply.max})}

    def _why_not(self, choices: RuleChoices, tier: str, like: Like) -> str:
        note = f" ({choices.why_not[tier]})" if tier in choices.why_not else ""
        if tier not in choices.rules:
            others = "".join(f", or teach it as a {other}" for other in ("read", "write") if other in choices.rules)
            return f"it cannot be taught as a {tier}{note}. Answer for this one request{others}"
        if like in self.likes(tier):
            return "only the operator can teach a lasting write, by command or in the console. Teach it for this run"
        if self.session is None:
            return "a lasting rule is kept with a stored session, and this run has none. Teach it for this run"
        return f"this rule cannot outlast the run{note}. Teach it for this run, or write it in the policy"

    def as_json(self) -> dict[str, Any]:
        """`fields` is an object, in which a name that repeats has the list of its values."""
        values: dict[str, list[str]] = {}
        for name, value in self.fields:
            values.setdefault(name, []).append(value)
        rules = self.choices.rules if self.choices else {}
        plain = ("id", "run_id", "actor", "task", "account", "kind", "method", "url", "why", "rule", "count")
        return {name: getattr(self, name) for name in plain} | {
            "fields": {name: each[0] if len(each) == 1 else each for name, each in values.items()},
            "teach": {tier: {"rule": rule_text(rule), "like": self.likes(tier)} for tier, rule in rules.items()},
            "suggested": self.choices.suggested if self.choices else None,
            "asked_at": iso_time(self.asked_at),
            "expires_at": iso_time(self.expires_at),
        }


def rule_text(rule: RuleTable) -> str:
    return "\n".join(rule_lines(rule))


def _check_reply(reply: Reply) -> None:
    """A Python callback makes its own Reply, so the types are checked too."""
    if not isinstance(reply.approved, bool) or reply.like not in (None, "run", "always"):
        raise InputError('A reply is True or False, and its `like` is "run" or "always".')
    if reply.tier not in ("read", "write"):
        raise InputError('A shape is taught as "read" or "write".')
    if (reply.max is not None or reply.tier == "read") and not (reply.approved and reply.like):
        raise InputError("`as` and `max` describe the rule that a yes teaches, so they need `like`: run or always.")
    if reply.max is not None and (type(reply.max) is not int or reply.max < 1):
        raise InputError("`max` is a whole number, 1 or more.")


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def add(store: Store, question: Question) -> None:
    row = (question.id, question.run_id, question.asked_at, question.expires_at, _seal(store, question))
    store.execute("INSERT INTO questions VALUES (?, ?, 'open', ?, ?, ?)", *row)


def update(store: Store, question: Question) -> None:
    """Store an open question's new count."""
    sql = "UPDATE questions SET sealed = ? WHERE id = ? AND state = 'open'"
    store.execute(sql, _seal(store, question), question.id)


def waiting(store: Store, run_id: str | None = None) -> list[Question]:
    """The questions that can still be answered, oldest first."""
    _close_stale(store)
    rows = store.execute(
        "SELECT id, sealed FROM questions WHERE state = 'open' AND run_id = COALESCE(?, run_id) ORDER BY asked_at",
        run_id,
    )
    return [_unseal(store, question_id, sealed) for question_id, sealed in rows]


def find(store: Store, question_id: str) -> Question:
    """An open question. Takes the whole id: a prefix might fit a question that nobody has seen."""
    _close_stale(store)
    question_id = question_id.strip().lower()
    rows = question_id.isalnum() and store.execute("SELECT state, sealed FROM questions WHERE id = ?", question_id)
    if not rows:
        raise InputError(f"There is no question {question_id!r}. `runner approvals` lists those that wait.")
    [(state, sealed)] = rows
    if state != "open":
        raise InputError(f"Question {question_id} {_CLOSED[state]}. Your answer changed nothing.")
    return _unseal(store, question_id, sealed)


def answer(store: Store, question_id: str, reply: Reply) -> Question:
    """Answer a question, and return it. A lasting rule is stored with the answer, or neither is."""
    question = find(store, question_id)
    rule = question.rule_for(reply)
    sealed = store.keys.seal(_ANSWER, (question.id,), json.dumps([asdict(reply), iso_time(store.now())]).encode())
    with store.transaction(f"session {question.session}" if question.session else f"run {question.run_id}"):
        if not _close(store, question.id, "answered", sealed):
            raise InputError(f"Question {question.id} has been answered already, or has ended. Nothing was changed.")
        if rule and question.session and reply.like == "always":
            scope = taught_rules.WriteScope(question.policy, question.actor) if question.policy else None
            taught_rules.add_in_transaction(store, question.session, [rule], reply.by, scope)
    return question


def is_open(store: Store, question_id: str) -> bool:
    return store.execute("SELECT state FROM questions WHERE id = ?", question_id) == [("open",)]


def settle(store: Store, question_id: str, otherwise: str) -> tuple[Reply, str] | None:
    """The reply and its time, if there is one. A question that is still open ends as `otherwise`."""
    _close(store, question_id, otherwise)
    for (sealed,) in store.execute("SELECT sealed FROM questions WHERE id = ? AND state = 'answered'", question_id):
        reply, at = json.loads(store.keys.unseal(_ANSWER, (question_id,), sealed))
        return Reply(**reply), at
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


def _seal(store: Store, question: Question) -> bytes:
    return store.keys.seal(_QUESTION, (question.id,), json.dumps(asdict(question)).encode())


def _unseal(store: Store, question_id: str, sealed: bytes) -> Question:
    data = json.loads(store.keys.unseal(_QUESTION, (question_id,), sealed))
    data["fields"] = tuple(map(tuple, data["fields"]))
    if data.get("risky_fields") is not None:
        data["risky_fields"] = tuple(data["risky_fields"])
    if choices := data.get("choices"):
        data["choices"] = RuleChoices(**choices | {"lasting": tuple(choices["lasting"])})
    return Question(**data)
