"""Whether the network is quiet, as the gate sees it.

A long poll looks like a slow answer until it has kept us waiting. So each request is waited for only as long as its
kind deserves, and one that outstays that is remembered, and costs nothing the next time.
"""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress

from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.http import EVENT_STREAM, HttpResponse
from browser_runner_proxy.policy.request import Request

# Seconds to wait for a request.
_FOR_A_WRITE_OR_PAGE = 30.0
_FOR_A_FETCH = 5.0
_FOR_A_FETCH_ON_LOAD = 3.0
_FOR_A_POLL = 0.1

_POLL_WORDS = re.compile(
    r"(?<![a-z])(?:long-?_?poll|poll(?:ing)?(?![a-z])|comet|subscribe(?![a-z]))|[?&](?:wait|watch|timeout)=",
    re.IGNORECASE,
)
_SHOWN_TYPES = re.compile(r"text/(?!csv)|image/|video/|audio/|application/[\w.+-]*(?:json|xml|javascript)\b", re.I)
_ROUNDS_OF_A_POLL = 3
_POLLS_REMEMBERED = 1000


class StepTraffic:
    def __init__(self) -> None:
        self.last_change = 0.0
        self.saw_download = False
        self.writes: list[str] = []  # The methods of those that this step has sent.
        self._wrote_at: float | None = None
        self._deadlines: dict[Flow, float] = {}  # The open requests of this step.
        self._held: set[Flow] = set()
        self._rounds: Counter[Hashable] = Counter()
        self._polls: set[Hashable] = set()
        self._silent_streams: set[Hashable] = set()  # Those that did not start to answer in the time that they had.
        self._loading = False
        self._changed = asyncio.Event()

    def begin_step(self) -> None:
        """What is open by now is not this step's doing, but for a write or a page that a person has let go."""
        self._deadlines = {flow: at for flow, at in self._deadlines.items() if flow.approval and _is_weighty(flow)}
        self.writes = []
        self._wrote_at = None
        self._rounds.clear()
        self._loading = self.saw_download = False
        self.last_change = time.monotonic()

    def watch(self, flow: Flow) -> None:
        if flow.stage is Stage.HELD:
            self._held.add(flow)
            if flow in self._deadlines:
                self._deadlines[flow] = 0.0
        elif flow in self._held:
            self._held.remove(flow)
            self._deadlines[flow] = 0.0
        if flow.stage is not Stage.ARRIVED and flow not in self._deadlines:
            return
        if flow.stage in (Stage.ARRIVED, Stage.ALLOWED, Stage.SENT) and self._is_silent_stream(flow):
            self._deadlines[flow] = 0.0
            return
        self.last_change = time.monotonic()
        self._changed.set()
        if flow.stage in (Stage.ARRIVED, Stage.ALLOWED):
            self._loading |= flow.request.is_navigation
            self._deadlines[flow] = self.last_change + self._patience(flow)
        elif flow.stage is Stage.ANSWERED and flow.response:
            headers = flow.response.headers
            self._silent_streams.discard(_likeness(flow.request))
            self.saw_download |= _is_download(flow.request, flow.response)
            if flow.is_write and flow.request.method != "WS" and len(self.writes) < _POLLS_REMEMBERED:
                self.writes.append(flow.request.method)
                self._wrote_at = self.last_change
            if flow.request.method == "WS" or EVENT_STREAM in (headers.get("content-type") or ""):
                self._deadlines[flow] = 0.0
        elif flow.stage is Stage.DONE:
            del self._deadlines[flow]
            if len(self._rounds) < _POLLS_REMEMBERED:
                self._rounds[_likeness(flow.request)] += 1

    async def until_change(self, *, since: float, within: float) -> None:
        if self.last_change <= since:
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), within)

    def is_held(self, *, earlier_too: bool) -> bool:
        return any(earlier_too or flow in self._deadlines for flow in self._held)

    def holds_a_page(self, *, earlier_too: bool = True) -> bool:
        """Whether a tab's next page waits for a person."""
        return any(flow.request.is_navigation and (earlier_too or flow in self._deadlines) for flow in self._held)

    def since_write(self) -> float | None:
        return None if self._wrote_at is None else time.monotonic() - self._wrote_at

    def is_busy(self) -> bool:
        now = time.monotonic()
        return any(now < deadline for deadline in self._deadlines.values())

    def is_writing_or_loading(self) -> bool:
        now = time.monotonic()
        return any(now < deadline and _is_weighty(flow) for flow, deadline in self._deadlines.items())

    def open_urls(self) -> set[str]:
        return {flow.request.http.url for flow in self._deadlines}

    def end_step(self) -> int:
        """How many reads are left unanswered, not counting streams."""
        late = [flow for flow, deadline in self._deadlines.items() if deadline and not flow.is_write]
        now = time.monotonic()
        for flow in late:
            known = self._silent_streams if _is_stream(flow.request) else self._polls
            if self._deadlines[flow] <= now and len(known) < _POLLS_REMEMBERED:
                known.add(_likeness(flow.request))
        return sum(not _is_stream(flow.request) for flow in late)

    def _is_silent_stream(self, flow: Flow) -> bool:
        request = flow.request
        return _is_stream(request) and not _is_weighty(flow) and _likeness(request) in self._silent_streams

    def _patience(self, flow: Flow) -> float:
        request = flow.request
        if _is_weighty(flow):
            return _FOR_A_WRITE_OR_PAGE
        if _is_stream(request):
            return _FOR_A_POLL
        if request.destination in (None, "empty"):
            likeness = _likeness(request)
            repeats = likeness in self._polls or self._rounds[likeness] >= _ROUNDS_OF_A_POLL
            if repeats or _POLL_WORDS.search(request.http.target):
                return _FOR_A_POLL
            return _FOR_A_FETCH_ON_LOAD if self._loading else _FOR_A_FETCH
        return _FOR_A_FETCH


def _is_download(request: Request, response: HttpResponse) -> bool:
    if request.destination not in (None, "empty", "document", "iframe"):
        return False
    if (response.headers.get("content-disposition") or "").lower().startswith("attachment"):
        return True
    is_shown = _SHOWN_TYPES.match(response.headers.get("content-type") or "text/html")
    return request.is_navigation and response.status == 200 and not is_shown


def _is_weighty(flow: Flow) -> bool:
    return flow.is_write or flow.request.is_navigation


def _is_stream(request: Request) -> bool:
    is_media = request.destination in ("audio", "video")
    return request.http.wants_events or request.method == "WS" or request.is_beacon or is_media


def _likeness(request: Request) -> Hashable:
    """The rounds of a poll differ only in their query, or in the numbers of their body."""
    http = request.http
    return hash((http.method, http.origin, http.path, re.sub(rb"\d+", b"", http.body[:4096])))
