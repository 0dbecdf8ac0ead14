"""An undo as a series of runs: one for each job, and one for each stretch of requests between jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from browser_runner.errors import InputError
from browser_runner.policy_tools.load import PolicyDraft
from browser_runner.run.plan import Caller, Plan, make_plan
from browser_runner.run.spec import RunSpec
from browser_runner.sandbox.job import Job
from browser_runner.undo.batch import Batch
from browser_runner.undo.writes import PastRun, Write
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.policy.model import Policy, Tier
from browser_runner_proxy.policy.schema import policy_from_table, rule_from_table
from browser_runner_proxy.policy.undo.plan import UndoPlan

_LOGINS = ("session", "state", "grant")


@dataclass(frozen=True, slots=True)
class Round:
    """Without a `batch`, it is the undo job of its one write."""

    writes: Sequence[Write]
    job: Job
    batch: Batch | None = None

    def plan(self, base: Plan) -> Plan:
        policy = self.batch.policy(base.policy) if self.batch else _job_policy(base.policy, self.writes[0])
        spec = replace(base.spec, job=self.job, image=None if self.batch else base.spec.image)
        return replace(base, spec=spec, policy=policy, history=History())


def _job_policy(of_run: Policy, write: Write) -> Policy:
    """What a job's rule says that it sends takes the place of the run's own `write` rules."""
    if not (sends := tuple(map(rule_from_table, write.undo.get("sends", ())))):
        return of_run
    rules = tuple(rule for rule in of_run.rules if rule.tier is not Tier.WRITE)
    return replace(of_run, rules=rules, undo_plan=UndoPlan(sends=sends))


def into_rounds(pending: Sequence[Write]) -> Iterator[Round]:
    for kind, stretch in groupby(pending, lambda write: write.undo["kind"]):
        if kind == "request":
            batch = Batch(writes := list(stretch))
            yield Round(writes, batch.job(), batch)
        else:
            yield from (Round([write], _job_of(write)) for write in stretch)


def base_plan(past: PastRun, options: dict[str, Any]) -> Plan:
    """The past run's actor, sites and session. `options` are RunSpec's, and may give another login."""
    setup = past.setup
    if not any(options.get(name) for name in _LOGINS):
        if setup["had_own_login"]:
            raise InputError(
                f"Run {past.run_id} had a login that was not stored. Give it again: --state FILE, --session NAME "
                "or --grant SITE."
            )
        stored = setup["session"] or ()  # Format 1 has one name.
        options = options | {"session": (stored,) if isinstance(stored, str) else tuple(stored)}
    kept = {name: setup[name] for name in ("actor", "secret", "resolve", "image")}
    given = {name: value for name, value in options.items() if value}
    spec = RunSpec(**kept | given, task=f"Undo run {past.run_id}")
    policy = replace(policy_from_table(setup["policy"]), session=())
    draft = PolicyDraft(policy, tuple(map(str, policy.rules)), narrows_session=True)
    plan = make_plan(spec, past.store, caller=Caller.COMMAND, draft=draft)
    return replace(plan, extra_ca=plan.extra_ca if spec.ca_file else setup["extra_ca"] or plan.extra_ca)


def _job_of(write: Write) -> Job:
    path = Path(write.undo["job"])
    if not path.is_file():
        raise InputError(
            f"The undo job of write {write.number}, {path}, is gone. Restore it, or --skip {write.number}."
        )
    return Job.from_file(path, write.undo["args"])
