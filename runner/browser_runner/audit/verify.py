"""Checking chains. Memory grows with the number of runs, never with the number of events."""

import hmac
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, Literal

from browser_runner.audit.chain import FORMAT_VERSION, MAX_LINE_BYTES, Chain
from browser_runner.audit.reading import log_ids, read_lines
from browser_runner.errors import InputError
from browser_runner.store.database import Store
from browser_runner.store.keys import Keys

type State = Literal["intact", "unfinished", "altered"]


@dataclass(slots=True)
class ChainStatus:
    """What is known of one chain. `run_id` is None for lines that belong to none."""

    run_id: str | None
    state: State = "unfinished"
    why: str = "it has no end event: the run is still going, was killed, or its last lines are gone"
    events: int = 0
    mac: str = ""

    def mark_altered(self, why: str) -> None:
        if self.state != "altered":
            self.state, self.why = "altered", why


def overall(findings: Iterable[ChainStatus]) -> State:
    states = {finding.state for finding in findings}
    return "altered" if "altered" in states else "unfinished" if "unfinished" in states else "intact"


def verify_file(keys: Keys, file: IO[str]) -> list[ChainStatus]:
    """The file may hold several runs, interleaved."""
    lines = iter(lambda: file.readline(2 * MAX_LINE_BYTES), "")
    return verify_lines(keys, lines) or [ChainStatus(None, why="the file has no events")]


def verify_stored(store: Store, run_ids: Iterable[str] | None = None) -> Iterator[ChainStatus]:
    """One finding for each of these logs, or for each stored one."""
    for run_id in log_ids(store) if run_ids is None else run_ids:
        findings = verify_lines(store.keys, (f"{line}\n" for line in read_lines(store, run_id)))
        own = next((finding for finding in findings if finding.run_id == run_id), None)
        if own is None:
            own = ChainStatus(run_id, "altered", "its events are gone")
        elif len(findings) > 1:
            own.mark_altered("it holds a line that is not one of its events")
        yield own


def verify_lines(keys: Keys, lines: Iterable[str]) -> list[ChainStatus]:
    chain = Chain(keys)
    findings: dict[str | None, ChainStatus] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        event = _parse(line)
        run_id = event["run_id"] if event else None
        finding = findings.get(run_id) or findings.setdefault(run_id, ChainStatus(run_id))
        if event is None:
            if line.endswith("\n") or not line.startswith('{"run_id"') or len(line) > MAX_LINE_BYTES:
                finding.mark_altered(f"line {number} is not an event (a log has one JSON object a line, in UTF-8)")
            elif finding.state != "altered":
                finding.why = f"line {number}, the last, is cut short"
        elif finding.state != "altered" and (why := _extend(finding, event, chain, keys.id)):
            finding.mark_altered(f"line {number} {why}")
    return list(findings.values())


def _extend(finding: ChainStatus, event: dict[str, Any], chain: Chain, key_id: str) -> str | None:
    """Add the event to its chain, or say what is wrong with it."""
    mac = event.pop("mac", None)
    if finding.state == "intact":
        return "comes after the end of its run"
    if not finding.events and isinstance(version := event.get("v"), int) and version > FORMAT_VERSION:
        raise InputError(f"This log has format {version}, and this runner knows up to {FORMAT_VERSION}. Upgrade it.")
    if event.get("seq") != finding.events:
        return f"should be event {finding.events} of its run: lines are missing, repeated or out of order"
    expected = chain.mac(finding.mac, event)
    if not (isinstance(mac, str) and mac.isascii() and hmac.compare_digest(mac, expected)):
        if event.get("key_id", key_id) != key_id:
            return "names another key than yours: to check it, give that key in RUNNER_KEY, with an empty RUNNER_HOME"
        return "does not match its MAC"
    finding.events, finding.mac = finding.events + 1, expected
    if event.get("count") == finding.events:
        finding.state, finding.why = "intact", ""
    return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Readers disagree on which of two equal keys counts, so a forged one could pass beside the real one."""
    if len(parsed := dict(pairs)) < len(pairs):
        raise ValueError("repeated key")
    return parsed


_from_json = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def _parse(line: str) -> dict[str, Any] | None:
    try:
        event = _from_json(line)
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) and isinstance(event.get("run_id"), str) else None
