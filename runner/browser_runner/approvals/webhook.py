"""Tells a chat or a pager that a question waits, or that a session is signed out.

It cannot answer a question, and says nothing that a job has written.
"""

import asyncio
import threading
import time
from contextlib import suppress
from typing import Any

from browser_runner.approvals.display import TITLES
from browser_runner.approvals.queue import Question
from browser_runner.settings import Settings
from browser_runner.store.clock import iso_time, rough_span
from browser_runner.terminal import one_line, say

# A run that asks and asks must not page somebody each time.
MIN_INTERVAL = 30.0
_TIMEOUT = 10.0
_FLUSH_TIME = 5.0
_PAUSES = (0, 2, 10)


class Webhook:
    """One run's client of the approval queue."""

    def __init__(self, url: str, console_url: str | None) -> None:
        self._url = url
        self._console_url = console_url
        self._told_at: float | None = None
        self._senders: list[threading.Thread] = []

    @classmethod
    def of(cls, settings: Settings) -> list["Webhook"]:
        return [cls(settings.webhook, settings.console_url)] if settings.webhook else []

    async def __call__(self, question: Question) -> None:
        """A question that comes soon after another is announced later, if it still waits."""
        asked_at = time.monotonic()
        if self._told_at is not None:
            await asyncio.sleep(self._told_at + MIN_INTERVAL - asked_at)
            if self._told_at > asked_at:
                return
        self._told_at = time.monotonic()
        self._send(message(question, self._console_url), "a question", "See it with `runner approvals`.")

    def tell_signed_out(self, session: str, run_id: str, *, by_script: bool) -> None:
        body = signed_out_message(session, run_id, self._console_url, by_script=by_script)
        self._send(body, "a sign-out", "See it with `runner session list`.")

    async def flush(self) -> None:
        """Give what is being sent a moment to arrive, before the process exits."""
        deadline = time.monotonic() + _FLUSH_TIME
        while any(sender.is_alive() for sender in self._senders):
            if time.monotonic() > deadline:
                say(f"runner: RUNNER_WEBHOOK did not answer within {_FLUSH_TIME:g} s, and may not have been told.")
                return
            await asyncio.sleep(0.02)

    def _send(self, body: dict[str, Any], what: str, advice: str) -> None:
        # A daemon, so that a receiver that hangs holds up neither the run nor its exit.
        sender = threading.Thread(target=self._deliver, args=[body, what, advice], daemon=True)
        self._senders = [*filter(threading.Thread.is_alive, self._senders), sender]
        sender.start()

    def _deliver(self, body: dict[str, Any], what: str, advice: str) -> None:
        import requests

        for pause in _PAUSES:
            time.sleep(pause)
            try:
                with requests.post(self._url, json=body, timeout=_TIMEOUT, allow_redirects=False, stream=True) as reply:
                    status = reply.status_code
            except (OSError, ValueError) as error:
                # Only the type: the text quotes the URL, which is a credential.
                problem = type(error).__name__
                continue
            if status < 300:
                return
            problem = f"status {status}"
            if status < 500 and status != 429:
                break
        with suppress(OSError, ValueError):
            say(f"runner: RUNNER_WEBHOOK was not told of {what} ({problem}). {advice}")


def message(question: Question, console_url: str | None) -> dict[str, Any]:
    """In the form of Slack's incoming webhooks. Even a host name could carry data out, so none is in it."""
    who = f"{_as_text(question.actor)} (run {question.run_id})"
    time_left = rough_span(question.expires_at - question.asked_at)
    where = f"in the console: {_as_text(console_url)}" if console_url else "with `runner approvals`, or in the console."
    return {
        "text": f"{who} wants to {TITLES[question.kind]}, and waits up to {time_left} for a person. See it {where}",
        "unfurl_links": False,
        "runner": {
            "v": 1,
            "event": "question",
            "kind": question.kind,
            "run_id": question.run_id,
            "actor": question.actor,
            "expires_at": iso_time(question.expires_at),
            "console_url": console_url,
        },
    }


def signed_out_message(session: str, run_id: str, console_url: str | None, *, by_script: bool) -> dict[str, Any]:
    step = "Its script is signing in again." if by_script else "A person has to sign in again."
    return {
        "text": f"The site has signed session {_as_text(session)} out (found by run {run_id}). {step}",
        "unfurl_links": False,
        "runner": {
            "v": 1,
            "event": "signed_out",
            "session": session,
            "needs_a_person": not by_script,
            "run_id": run_id,
            "console_url": console_url,
        },
    }


def _as_text(text: str) -> str:
    """Slack reads <...> as a link or a mention."""
    return one_line(text[:300]).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
