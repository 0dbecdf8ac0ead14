"""Writing a run's events: to the database, and line by line to a file if one is named."""

import hmac
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from browser_runner.audit.chain import END, FORMAT_VERSION, MAX_LINE_BYTES, START, Chain
from browser_runner.audit.file import AuditFile, open_file
from browser_runner.audit.masking import MASK, mask_path, mask_url
from browser_runner.errors import RunnerError
from browser_runner.store.clock import iso_time
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id
from browser_runner.store.retention import retention_of_new_rows
from browser_runner_proxy.interfaces import Event

MAX_EVENTS = 1_000_000
MAX_BYTES = 1024**3
# In bytes of JSON. With the other keys, these always fit in MAX_LINE_BYTES.
_MAX_PATH = 2048
_MAX_NAME = 300
_MAX_DETAILS = MAX_LINE_BYTES // 2
_OWN_KEYS = frozenset({"method", "tier", "reason", "redirected_from", "key_id", "count", "v", "seq", "mac"})

_to_json = json.JSONEncoder(default=str).encode


class Log:
    """One chain. An event that could not be stored raises, and is no part of it."""

    def __init__(self, store: Store, run_id: str, actor: str, session: str | None, copy: AuditFile | None) -> None:
        self._store = store
        self._chain = Chain(store.keys)
        self.run_id = run_id
        self._actor = _clip(actor, _MAX_NAME)
        self._session = session and session_hash(store, session)
        self._copy = copy
        self._subscribers: list[Callable[[dict[str, Any]], object]] = []
        self._lock = threading.RLock()
        self._count = self._size = 0
        self._mac = ""
        self._conceal: Callable[[str, str], str] | None = None
        self.ended = False

    @property
    def last_seq(self) -> int:
        return self._count - 1

    def subscribe(self, callback: Callable[[dict[str, Any]], object]) -> None:
        self._subscribers.append(callback)

    def conceal_with(self, conceal: Callable[[str, str], str]) -> None:
        """From now on each text that a job can choose is passed through `conceal(text, MASK)`."""
        self._conceal = conceal

    def write(self, event: Event) -> None:
        if self._count >= MAX_EVENTS - 1:
            raise RunnerError(f"This run has reached its limit of {MAX_EVENTS:,} audit events. Split the job.")
        if self._size >= MAX_BYTES:
            raise RunnerError(f"This run's audit log has reached its limit of {MAX_BYTES >> 30} GiB. Split the job.")
        self._append(event, last=False)

    def end(self, outcome: str, **details: object) -> None:
        self._append(Event("", END, "", details={"outcome": outcome, **details}), last=True)

    def _append(self, event: Event, *, last: bool) -> None:
        with self._lock:
            if self.ended:
                raise RunnerError("This run has ended, and its audit log takes no more events.")
            entry = self._entry(_concealed(event, self._conceal) if self._conceal else event)
            if self._count == 0:
                entry["key_id"] = self._store.keys.id
            if last:
                entry["count"] = self._count + 1
            entry |= {"v": FORMAT_VERSION, "seq": self._count}
            entry["mac"] = self._chain.mac(self._mac, entry)
            line = _to_json(entry)
            self._store.execute("INSERT INTO events VALUES (?, ?, ?)", self.run_id, self._count, line)
            self._count, self._mac, self.ended = self._count + 1, entry["mac"], last
            self._size += len(line)
            if self._copy:
                self._copy.write(line)
            for callback in self._subscribers:
                callback(entry)

    def _entry(self, event: Event) -> dict[str, Any]:
        approval = event.human_approval
        entry: dict[str, Any] = {
            "run_id": self.run_id,
            "actor": self._actor,
            "site": _clip(event.site, _MAX_NAME),
            "action": _clip(event.action, _MAX_NAME),
            "resource": _clip(mask_path(event.resource[: 2 * _MAX_PATH]), _MAX_PATH),
            "decision": event.decision,
            "human_approval": approval and asdict(replace(approval, by=_clip(approval.by, _MAX_NAME))),
            "timestamp": iso_time(self._store.now()),
        }
        source = event.redirected_from
        for key, value in (
            ("method", event.method and _clip(event.method, _MAX_NAME)),
            ("tier", event.tier),
            ("reason", event.reason and _clip(event.reason, _MAX_NAME)),
            ("redirected_from", source and _clip(mask_url(source[: 2 * _MAX_PATH]), _MAX_PATH)),
        ):
            if value is not None or event.method is not None:
                entry[key] = value
        entry["session"] = self._session
        if event.details:
            details = _fit(event.details)
            entry |= {key: value for key, value in details.items() if key not in entry and key not in _OWN_KEYS}
        return entry


@contextmanager
def open_log(
    store: Store,
    run_id: str,
    actor: str,
    session: str | None,
    copy_to: Path | None = None,
    details: Mapping[str, object] | None = None,
) -> Iterator[Log]:
    with ExitStack() as stack:
        log = Log(store, run_id, actor, session, stack.enter_context(open_file(copy_to)) if copy_to else None)
        with store.transaction(f"run {run_id}"):
            _list_log(store, run_id, is_run=True)
            log.write(Event("", START, "", details=details or {}))
        try:
            yield log
        finally:
            if not log.ended:
                with suppress(RunnerError):  # The failure that ended the run is the one to report.
                    log.end("failed")


def record(store: Store, actor: str, event: Event, session: str | None = None) -> None:
    """Log something done outside any run, such as an import, as a chain of one event."""
    chain_id = new_id()
    log = Log(store, chain_id, actor, session, None)
    with store.transaction(f"run {chain_id}"):
        _list_log(store, chain_id, is_run=False)
        log._append(event, last=True)


def session_hash(store: Store, name: str) -> str:
    """The same for every run of a session, and no way to test a guess at the name without the key."""
    return hmac.digest(store.keys.derive("audit session"), name.encode(errors="replace"), "sha256").hex()[:16]


def _list_log(store: Store, run_id: str, *, is_run: bool) -> None:
    row = (run_id, int(is_run), store.now(), retention_of_new_rows(store))
    store.execute("INSERT INTO logs VALUES (?, ?, ?, ?)", *row)


def _concealed(event: Event, conceal: Callable[[str, str], str]) -> Event:
    def visit(node: Any) -> Any:
        if isinstance(node, Mapping):
            return {visit(key): visit(value) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [visit(item) for item in node]
        return conceal(node, MASK) if isinstance(node, str) else node

    chosen = ("site", "resource", "method", "redirected_from", "details")
    return replace(event, **{name: visit(getattr(event, name)) for name in chosen})


def _clip(text: str, limit: int) -> str:
    """`text`, or its beginning and an ellipsis, in at most `limit` bytes of JSON."""
    if len(_to_json(text)) <= limit:
        return text
    text = text[: limit - 8]
    while len(_to_json(text)) > limit - 6:
        text = text[: len(text) * 7 // 8]
    return text + "…"


def _fit(details: Mapping[str, object]) -> dict[str, Any]:
    """The details as a reader will parse them, less the largest if all would not fit."""
    parsed: dict[str, Any] = json.loads(text := _to_json(dict(details)))
    if len(text) <= _MAX_DETAILS:
        return parsed
    kept: dict[str, Any] = {"truncated": True}
    room = _MAX_DETAILS
    for size, key in sorted((len(_to_json({key: value})), key) for key, value in parsed.items()):
        if (room := room - size) >= 0:
            kept[key] = parsed[key]
    return kept
