"""Asks a person about held requests. A yes covers one frozen request, once."""

import asyncio
import hashlib
import re
from dataclasses import dataclass

from browser_runner_proxy.gate.history import History
from browser_runner_proxy.http import HttpRequest, Origin
from browser_runner_proxy.interfaces import Answer, ApprovalRequest, Approver, QuestionKind
from browser_runner_proxy.policy.request import Request

# A browser varies these between a request and its retry. Nothing else may differ.
_VARYING = ("cache-control", "pragma", "priority", "sec-fetch-user", "content-type")
_BOUNDARY = re.compile(r"^multipart/form-data; boundary=(----WebKitFormBoundary[A-Za-z0-9]{16})$")


@dataclass(slots=True)
class _Open:
    answer: asyncio.Task[Answer]
    waiting: int = 0
    used: bool = False


class Questions:
    def __init__(self, approver: Approver, history: History) -> None:
        self._approver = approver
        self._open: dict[bytes | Origin, _Open] = {}
        self._approved = history.approved_requests
        self._sites = history.site_answers

    async def about_request(self, request: Request, why: str) -> tuple[Answer, bool]:
        """The answer, and whether an identical request that shared the question has already used it."""
        key = _fingerprint(request.http)
        if key in self._approved:
            why = f"REPEAT: this run already had an identical request approved. {why}"
        shared = await self._ask(key, "request", request, why)
        answer, used = shared.answer.result(), shared.used
        shared.used = True
        if answer.outcome == "approved":
            self._approved.add(key)
        return answer, used

    async def about_site(self, request: Request) -> Answer:
        """A person's answer stands for the rest of the run, so that a job cannot wear them down."""
        origin = request.http.origin
        if origin not in self._sites:
            why = f"{origin.site} is not an allowed site. Yes allows it for this run, without the login."
            answer = (await self._ask(origin, "site", request, why)).answer.result()
            if answer.approval is None:
                return answer
            self._sites[origin] = answer
        return self._sites[origin]

    async def _ask(self, key: bytes | Origin, kind: QuestionKind, request: Request, why: str) -> _Open:
        if key not in self._open:
            self._open[key] = _Open(asyncio.create_task(self._put(kind, request, why)))
        shared = self._open[key]
        shared.waiting += 1
        try:
            await asyncio.shield(shared.answer)
        finally:
            shared.waiting -= 1
            if not shared.waiting:
                del self._open[key]
                shared.answer.cancel()
        return shared

    async def _put(self, kind: QuestionKind, request: Request, why: str) -> Answer:
        # Laying out a large body takes long enough to delay a stop.
        fields = await asyncio.to_thread(request.shown_fields) if request.http.body else request.shown_fields()
        return await self._approver.ask(ApprovalRequest(kind, request.method, request.http.url, why, fields))


def _fingerprint(request: HttpRequest) -> bytes:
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
