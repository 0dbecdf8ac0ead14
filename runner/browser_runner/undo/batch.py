"""Undo requests that follow one another. They share a sandbox, whose gate lets through these and nothing else."""

import json
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from browser_runner.sandbox.job import Job
from browser_runner.undo.writes import TOKEN_PLACEHOLDER, PastRun, Write
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.http import HttpRequest, Origin
from browser_runner_proxy.policy.model import Policy, Rule, Tier
from browser_runner_proxy.policy.parsing import paths
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.policy.undo.plan import UndoPlan, exactly
from browser_runner_proxy.policy.undo.reversal import why_not_done


@dataclass(frozen=True, slots=True)
class UndoStep:
    """Without a `write`, it loads a page for its anti-CSRF token."""

    request: Request
    write: Write | None = None

    def for_sender(self) -> dict[str, Any]:
        http, undo = self.request.http, self.write.undo if self.write else {}
        return {
            "method": http.method,
            "url": http.url,
            "headers": dict(http.headers),
            "body": http.body.decode(),
            "csrf": undo.get("csrf"),
            "key": undo.get("key"),
        }


class Batch:
    def __init__(self, writes: Sequence[Write]) -> None:
        self.steps: list[UndoStep] = []
        has_cookie: set[Origin] = set()
        for write in writes:
            assert write.request
            origin, csrf = write.request.http.origin, write.undo["csrf"] or {}
            # A page is loaded each time, since its token may be good only once.
            if "page" in csrf or ("cookie" in csrf and origin not in has_cookie):
                target = parse_url(csrf["page"])[1] if "page" in csrf else "/"
                self.steps.append(UndoStep(Request.parse(HttpRequest("GET", origin, target))))
                has_cookie.add(origin)
            self.steps.append(UndoStep(write.request, write))
        times = Counter(exactly(step.request) for step in self.steps)
        rules = {
            exactly(step.request): _rule(step, times[exactly(step.request)], n) for n, step in enumerate(self.steps)
        }
        self.plan = UndoPlan(rules, TOKEN_PLACEHOLDER)

    @property
    def pages(self) -> list[str]:
        return [step.request.http.url for step in self.steps if step.write is None]

    def job(self) -> Job:
        argument = json.dumps([step.for_sender() for step in self.steps])
        return Job.from_file(Path(__file__).with_name("sender.py"), [argument, TOKEN_PLACEHOLDER])

    def policy(self, of_run: Policy) -> Policy:
        return replace(of_run, undo_plan=self.plan, assets=(), tunnel=())


class Tracker:
    """A gate watcher. What counts is what the gate saw, not what the sandbox says.

    `on_end` hears of each write, with None if it is now reversed, or else why not.
    """

    def __init__(self, past: PastRun, batch: Batch, on_end: Callable[[Write, str | None], None]) -> None:
        self._past = past
        self._plan = batch.plan
        self._steps = deque(batch.steps)
        self._on_end = on_end

    def watch(self, flow: Flow) -> None:
        if not self._steps or not self._plan.fits(exactly(self._steps[0].request), flow.request):
            return
        write = self._steps[0].write
        if flow.stage is Stage.SENT and write:
            self._past.mark(write, "begun")
        elif flow.stage in (Stage.ANSWERED, Stage.REFUSED, Stage.FAILED):
            self._steps.popleft()
            if write:
                self._settle(write, flow)

    def _settle(self, write: Write, flow: Flow) -> None:
        """With no answer or a server's error, a write that was begun stays so: it may have taken effect."""
        problem = why_not_done(flow.response) if flow.response else flow.failure or flow.decision.why
        if flow.response and flow.response.status < 500:
            self._past.mark(write, None if problem else "undone")
        self._on_end(write, problem)


def _rule(step: UndoStep, times: int, number: int) -> Rule:
    """The gate counts uses by rule, so each request needs one that equals no other: hence the number."""
    site, path = Site.of(step.request.http.origin), paths.PathPattern.parse(f"/{number}")
    tier, name = (Tier.WRITE, "undo") if step.write else (Tier.READ, None)
    return Rule(step.request.methods, site, path, tier, name, max=times)
