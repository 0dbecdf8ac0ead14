"""Asks a person about held requests.

Invariants:
- A plain yes covers one frozen request, once: the one that was shown.
- Requests of one shape share a question if a yes to that shape can be taught. Otherwise only identical ones do.
- A rule is made from the request that is shown, and from no other that waits with it.
- A question never changes what it shows or offers once it has been asked.
"""

import asyncio
import hashlib
import os
import re
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto

from browser_runner_proxy.gate.history import History
from browser_runner_proxy.http import HttpRequest
from browser_runner_proxy.interfaces import Answer, ApprovalRequest, Approver, RuleChoices
from browser_runner_proxy.policy.decision import Decision
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Rule, Tier
from browser_runner_proxy.policy.schema import rule_from_table, rule_to_table
from browser_runner_proxy.policy.shape import Shape
from browser_runner_proxy.policy.shown_fields import risky_fields
from browser_runner_proxy.policy.teaching import Offer

# A page's burst is over when it has sent nothing for this long. Reads come in waves, as the page draws each answer.
BURST_PAUSE = 0.3
READS_PAUSE = 1.0
# A burst lasts no longer than this many pauses.
_LONGEST_BURST = 5
# A larger body takes long enough to go through to delay a stop.
_SMALL_BODY = 4096
# How long a background request's question waits for a retry, the first time that the page drops it.
RETRY_WAIT = 3.0
_RULE_POLL = 0.25
_COVERS_MESSAGES = "A yes also covers every later message on this WebSocket: none is judged, whatever it does"
# A browser varies these between a request and its retry. Nothing else may differ.
_VARYING = ("cache-control", "pragma", "priority", "sec-fetch-user", "content-type")
_BOUNDARY = re.compile(r"^multipart/form-data; boundary=(----WebKitFormBoundary[A-Za-z0-9]{16})$")


class Turn(Enum):
    """What a held request was to the question: the one shown, a further copy of that, or only of the same shape."""

    SHOWN = auto()
    COPY = auto()
    NOT_SHOWN = auto()


@dataclass(slots=True)
class _SharedQuestion:
    """`held` has the fingerprint of each request that waits, and `shown` that of the one that the person sees."""

    is_background: bool
    answer: asyncio.Task[Answer] = field(init=False)
    held: dict[Request, bytes] = field(default_factory=dict)
    shown: bytes | None = None
    is_used: bool = False
    withdrawal: asyncio.TimerHandle | None = None


class Burst:
    """Keeps questions back while a page is still sending, so that a person gets them as one list."""

    def __init__(self) -> None:
        self._start = self._end = self._pause = 0.0

    def extend(self) -> None:
        """The page has sent a request."""
        if (now := time.monotonic()) < self._end:
            self._end = min(now + self._pause, self._start + self._pause * _LONGEST_BURST)

    async def wait(self, pause: float) -> None:
        if (now := time.monotonic()) >= self._end:
            self._start, self._end, self._pause = now, now + pause, pause
        self._pause = max(self._pause, pause)
        self.extend()
        while (left := self._end - time.monotonic()) > 0:
            await asyncio.sleep(left)


class HeldRequests:
    """The requests that wait for a person, by question. `offer` says what a request can teach."""

    def __init__(self, approver: Approver, history: History, offer: Callable[[Request], Offer]) -> None:
        self._approver = approver
        self._history = history
        self._offer = offer
        self._open: dict[Hashable, _SharedQuestion] = {}
        self._dropped_before: set[Hashable] = set()
        self.burst = Burst()
        self._is_closed = False

    async def about_request(
        self, request: Request, decision: Decision, is_settled: Callable[[], bool]
    ) -> tuple[Answer | None, Turn]:
        """Hold a request until there is an answer, or with None until `is_settled` says that none is needed."""
        fingerprint = _fingerprint(request.http)
        offer = await _off_the_loop(request, lambda: self._offer(request))
        is_teachable = not (offer.why_not(Tier.READ) and offer.why_not(Tier.WRITE))
        key = (request.shape, frozenset(trip.word for trip in decision.trips)) if is_teachable else fingerprint
        is_background = is_teachable and not request.is_navigation
        question = self._join(key, is_background, lambda asked: self._ask_about(asked, decision, offer.suggested))
        question.held[request] = fingerprint
        try:
            is_needed = True
            while not question.answer.done():
                await asyncio.wait([question.answer], timeout=_RULE_POLL)
                if not (is_needed or question.answer.done()):
                    question.is_background = False
                    return None, Turn.NOT_SHOWN
                # One more round follows, since the rule may be from this question's own answer, which is on its way.
                is_needed = question.answer.done() or not is_settled()
            # The request that was shown goes first, so that the others cannot use up a `max`.
            while fingerprint != question.shown and question.shown in question.held.values():
                await asyncio.sleep(0)
        finally:
            self._leave(key, question, request)
        if fingerprint != question.shown:
            return question.answer.result(), Turn.NOT_SHOWN
        turn, question.is_used = Turn.COPY if question.is_used else Turn.SHOWN, True
        return question.answer.result(), turn

    async def about_site(self, request: Request) -> Answer:
        """A person's answer stands for the rest of the run, so that a job cannot wear them down."""
        origin = request.http.origin
        if origin in self._history.denied_sites:
            return self._history.denied_sites[origin]
        question = self._join(origin, False, lambda _: self._ask_to_visit(request))
        question.held[request] = b""
        try:
            return await asyncio.shield(question.answer)
        finally:
            self._leave(origin, question, request)

    def close(self) -> None:
        """From now on no question waits for a retry."""
        self._is_closed = True
        for question in self._open.values():
            if not question.held:
                question.answer.cancel()

    def _join(
        self, key: Hashable, is_background: bool, ask: Callable[[_SharedQuestion], Awaitable[Answer]]
    ) -> _SharedQuestion:
        question = self._open.get(key)
        if question is None or question.answer.done() or question.answer.cancelling():
            question = self._open[key] = new = _SharedQuestion(is_background)
            new.answer = asyncio.ensure_future(ask(new))
            new.answer.add_done_callback(lambda _: self._open.get(key) is new and self._open.pop(key))
        if question.withdrawal:
            question.withdrawal.cancel()
        return question

    def _leave(self, key: Hashable, question: _SharedQuestion, request: Request) -> None:
        """A page that polls drops each request and sends the next, which must not raise a second question."""
        del question.held[request]
        if question.held or question.answer.done():
            return
        if self._is_closed or not question.is_background or question.shown is None:
            question.answer.cancel()
        elif key not in self._dropped_before:
            question.withdrawal = asyncio.get_running_loop().call_later(RETRY_WAIT, self._withdraw, key, question)

    def _withdraw(self, key: Hashable, question: _SharedQuestion) -> None:
        self._dropped_before.add(key)
        question.answer.cancel()

    async def _ask_about(self, question: _SharedQuestion, decision: Decision, suggested: Tier) -> Answer:
        if question.is_background:
            await self.burst.wait(READS_PAUSE if suggested is Tier.READ else BURST_PAUSE)
        request, fingerprint = next(iter(question.held.items()))
        fields, offer = await _off_the_loop(request, lambda: (request.shown_fields(), self._offer(request)))
        question.shown = fingerprint
        why = f"{decision.why}. {_COVERS_MESSAGES}" if request.method == "WS" else decision.why
        if fingerprint in self._history.approved_requests:
            why = f"REPEAT: this run already had an identical request approved. {why}"
        actions = dict(request.shape.actions) if isinstance(request.shape, Shape) else ()
        earlier_uses = self._history.rule_uses.copy()
        answer = await self._approver.ask(
            ApprovalRequest(
                "request",
                request.method,
                request.http.url,
                why,
                fields,
                risky_fields(fields, request.trips, actions),
                _choices(offer),
                listable=question.is_background and _looks_harmless(decision, offer),
                held=lambda: len(question.held),
            )
        )
        if answer.rule:
            rule = rule_from_table(dict(answer.rule))
            # Teaching a rule again renews its `max`.
            self._history.rule_uses[rule] -= min(earlier_uses[rule], self._history.rule_uses[rule])
            # A lasting rule comes from the store, so that forgetting it takes effect too.
            if answer.like == "run" and rule not in self._history.taught_rules:
                self._history.taught_rules += (rule,)
        if answer.outcome == "approved":
            self._history.approved_requests.add(fingerprint)
        return answer

    async def _ask_to_visit(self, request: Request) -> Answer:
        origin, history = request.http.origin, self._history
        why = f"{origin.site} is not an allowed site. Yes allows it for this run, without the login."
        fields = await _off_the_loop(request, request.shown_fields)
        answer = await self._approver.ask(ApprovalRequest("site", request.method, request.http.url, why, fields))
        if answer.outcome == "approved":
            # The injector has only the run's own policy, so it gives this site none of the login's secrets.
            history.approved_sites |= {origin}
        elif answer.outcome == "denied":
            history.denied_sites[origin] = answer
        return answer


async def _off_the_loop[T](request: Request, work: Callable[[], T]) -> T:
    """Small requests stay on it, so that the questions of one burst are all asked in the same turn."""
    is_small = len(request.http.body) <= _SMALL_BODY and not request.http.headers.get("content-encoding")
    return work() if is_small else await asyncio.to_thread(work)


def _looks_harmless(decision: Decision, offer: Offer) -> bool:
    """Whether it can be a lasting read, and has no tripwire but a noun in what is named like a read."""
    return not offer.why_not(Tier.READ, always=True) and (not decision.trips or offer.suggested is Tier.READ)


def _choices(offer: Offer) -> RuleChoices | None:
    rules = {tier.value: rule_to_table(rule) for tier, rule in offer.choices.items() if isinstance(rule, Rule)}
    why_not = {tier.value: why for tier in offer.choices if (why := offer.why_not(tier, always=True))}
    lasting = tuple(tier for tier in rules if tier not in why_not)
    suggested = offer.suggested.value if offer.suggested.value in rules else None
    return RuleChoices(rules, lasting, suggested, why_not) if rules else None


def _fingerprint(request: HttpRequest) -> bytes:
    if request.large_body:
        return os.urandom(32)  # `body` is only its beginning, so no other request is known to be identical.
    content_type, body = request.headers.get("content-type") or "", request.body
    parts = [body]
    if multipart := _BOUNDARY.match(content_type):
        # The browser picks a new boundary each time that a form is submitted.
        content_type, parts = "multipart", body.split(multipart[1].encode())
    head = (request.method, request.url, content_type, list(request.headers.without(*_VARYING)), list(map(len, parts)))
    digest = hashlib.sha256(repr(head).encode())
    for part in parts:
        digest.update(part)
    return digest.digest()
