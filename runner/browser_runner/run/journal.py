"""Each write that a run sends, with how to reverse it, kept sealed for `runner undo`."""

import re
from typing import Any

from browser_runner.run.plan import Plan
from browser_runner.run.report import describe
from browser_runner.store import records
from browser_runner.store.database import Store
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.http import HttpRequest, HttpResponse
from browser_runner_proxy.policy.schema import policy_to_table
from browser_runner_proxy.policy.undo.reversal import needs_body, reversal
from browser_runner_proxy.secrets.api_keys import USUAL_HEADERS
from browser_runner_proxy.secrets.scrubbing.codings import Withheld, decoded

FORMAT_VERSION = 1
SETUP = "setup"
WRITE = "write"
# The job wrote the header, and its first word goes into the undo's.
_CREDENTIAL = re.compile(r"(?:([A-Za-z][A-Za-z0-9_-]{0,29}) +)?\S+")


class Journal:
    """A gate watcher. A write is noted before it leaves, so one that is never answered is on record too."""

    def __init__(self, store: Store, run_id: str, plan: Plan) -> None:
        self._store = store
        self._run_id = run_id
        self._plan = plan
        self._has_setup = False
        self._unanswered: dict[Flow, int] = {}

    def watch(self, flow: Flow) -> None:
        if flow.stage is Stage.SENT and flow.is_write:
            if not self._has_setup:
                records.add(self._store, self._run_id, SETUP, _setup(self._plan))
                self._has_setup = True
            self._unanswered[flow] = records.add(self._store, self._run_id, WRITE, _entry(flow, {"kind": "unknown"}))
        elif flow.stage in (Stage.ANSWERED, Stage.DONE) and flow in self._unanswered:
            number = self._unanswered.pop(flow)
            if flow.response:
                records.replace(self._store, self._run_id, WRITE, number, _entry(flow, self._undo(flow, flow.response)))

    def _undo(self, flow: Flow, response: HttpResponse) -> dict[str, Any]:
        rule = flow.decision.rule
        try:
            undo = reversal(rule, flow.request, decoded(response) if rule and needs_body(rule) else response)
        except Withheld as error:
            return {"kind": "none", "why": str(error)}
        return undo | {"key": self._key_used(flow.request.http)} if undo["kind"] == "request" else undo

    def _key_used(self, http: HttpRequest) -> dict[str, str] | None:
        """Where the write carried a `--secret`, so that its undo can put a new stand-in in the same place."""
        for key in self._plan.api_keys:
            for header in (key.header,) if key.header else USUAL_HEADERS:
                value = (http.headers.get(header) or "").strip()
                if key.site.matches(http.origin) and (credential := _CREDENTIAL.fullmatch(value)):
                    return {"variable": key.variable, "header": header, "scheme": credential[1] or ""}
        return None


def _entry(flow: Flow, undo: dict[str, Any]) -> dict[str, Any]:
    return {"what": describe(flow), "approved_by": flow.approval and flow.approval.by, "undo": undo}


def _setup(plan: Plan) -> dict[str, Any]:
    """What it takes to reach the same sites as the same actor. No login and no key is in it."""
    return {
        "v": FORMAT_VERSION,
        "actor": plan.actor,
        "session": plan.sessions,
        "had_own_login": plan.login.own is not None,
        "policy": policy_to_table(plan.policy),
        "secret": plan.spec.secret,
        "resolve": plan.spec.resolve,
        "extra_ca": plan.extra_ca,
        "image": plan.spec.image,
    }
