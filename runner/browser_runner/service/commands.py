"""What the service asks of a worker, and the plan that comes of it. A client's request can only narrow the policy."""

from dataclasses import replace
from pathlib import Path

from browser_runner.errors import InputError, RunnerError
from browser_runner.run.plan import Caller, Plan, make_plan
from browser_runner.run.sign_in import SignInRequest, plan_sign_in
from browser_runner.run.spec import Approvals
from browser_runner.sandbox.host_files import Input
from browser_runner.sandbox.job import Job
from browser_runner.service.config import Config
from browser_runner.service.disk import served_outputs
from browser_runner.service.models import BrowserOptions, RunRequest
from browser_runner.service.narrowing import is_cut_off, narrow
from browser_runner.service.policies import OfferedPolicy
from browser_runner.store.database import Store
from browser_runner.web.messages import Strict
from browser_runner.web.refusals import without_places

# The source is parsed in the worker, outside the sandbox's limits, where its tree can take 1,000 times its size.
MAX_SOURCE = 256 * 1024
_ONLY_NARROW = "a client can only narrow the service's policy"


class RunCommand(Strict):
    """`request` is the client's. All else is set by the service's own code."""

    request: RunRequest = RunRequest()
    # It is an agent's browser, which has one run after another.
    browser: BrowserOptions | None = None
    inputs: tuple[Input, ...] = ()
    # The run is a person's sign-in, which clients cannot see.
    sign_in: SignInRequest | None = None
    # Which client it is for, if that has sent its key.
    client: str | None = None
    # Its client follows it, and it ends when that leaves.
    is_followed: bool = False


def plan_command(command: RunCommand, offer: OfferedPolicy | None, config: Config, store: Store, run_id: str) -> Plan:
    if command.sign_in:
        return plan_sign_in(command.sign_in, config.spec, store)
    assert offer
    request = command.request
    spec = replace(
        offer.spec,
        job=_job(request),
        env=request.env,
        no_cache=request.no_cache or offer.spec.no_cache,
        timezone=request.timezone or offer.spec.timezone,
        locale=request.locale or offer.spec.locale,
        device=request.device or offer.spec.device,
        out=served_outputs(store, run_id) if request.files else None,
        approvals=_approvals(request, offer.spec.approvals),
    )
    try:
        plan = make_plan(
            spec, store, caller=Caller.PROGRAM if request.unattended else Caller.ATTENDED_PROGRAM, draft=offer.draft
        )
    except RunnerError as error:
        error.args = (without_places(str(error)),)  # It may be about one of the operator's files.
        raise
    if request.sessions and set(request.sessions) != set(plan.sessions):
        raise InputError(f"--session: {_ONLY_NARROW}, which has another session or none. Leave it out.")
    policy = narrow(plan.policy, request.allow)
    return replace(
        plan,
        policy=policy,
        api_keys=[key for key in plan.api_keys if any(map(key.site.overlaps, policy.allow))],
        pins={host: at for host, at in plan.pins.items() if not is_cut_off(host, plan.policy, policy)},
        inputs=command.inputs,
        task=_task(plan.task, request.task),
        timeout=_at_most(plan.timeout, request.timeout, "--timeout"),
        approval_timeout=_at_most(plan.approval_timeout, request.approval_timeout, "--approval-timeout"),
    )


def _job(request: RunRequest) -> Job | None:
    if request.command:
        return Job.from_command(request.command, request.trace)
    if request.source is None:
        return None
    if len(request.source) > MAX_SOURCE:
        raise InputError(f"A service takes a job of {MAX_SOURCE >> 10} KiB. Pass data as input files.")
    if Path(request.name).name in ("", ".."):
        raise InputError('name: give the name of a file, such as "job.py".')
    job = Job.from_source(request.source, request.name, request.args, request.trace)
    return job if request.each is None else job.for_each(request.each, request.parallel)


def _task(operators: str | None, clients: str | None) -> str | None:
    if not clients:
        return operators
    return f"{operators} (the client says: {clients})" if operators else f"Client: {clients}"


def _approvals(request: RunRequest, operators: Approvals | None) -> Approvals | None:
    if request.approvals == "queue" and operators == "deny":
        raise InputError(f"--approvals queue: {_ONLY_NARROW}, and this service asks nobody. Leave it out.")
    return request.approvals or operators


def _at_most(limit: float, wanted: float | None, option: str) -> float:
    if wanted and wanted > limit:
        raise InputError(f"{option} {wanted:g}: {_ONLY_NARROW}, whose limit is {limit:g} s. Ask for that or less.")
    return wanted or limit
