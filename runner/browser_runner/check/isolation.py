"""Judging what the trial run showed of the sandbox and the audit log."""

import asyncio
import pwd
from collections.abc import Iterator
from pathlib import PurePosixPath

from pydantic import BaseModel, ValidationError

from browser_runner.check.items import Finding, Item, confirm, failed, passed
from browser_runner.check.trial import Trial, run_trial
from browser_runner.errors import RunnerError
from browser_runner.run.plan import Plan
from browser_runner.sandbox.engine import open_engine
from browser_runner.sessions.report import listed
from browser_runner.settings import Settings
from browser_runner.store.database import Store

_ENGINE = "The engine did not apply what the runner asked for. Look at its configuration and plug-ins, or use another."
_REPORT = "This is a fault in the runner. Do not give it a login, and please report it."
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
# Podman makes its own passwd and group, with a line for the uid.
_ENGINE_FILES = (
    "/etc/hosts",
    "/etc/hostname",
    "/etc/resolv.conf",
    "/etc/passwd",
    "/etc/group",
    "/root/termination-log",
)
_STARTS = "A sandbox starts on this engine"


class Mount(BaseModel):
    at: str
    type: str
    read_only: bool
    writable: bool = True


class Seen(BaseModel):
    """What `probe.py` returns. `job` and `renderers` hold /proc/PID/status."""

    interfaces: list[str]
    routes: int
    mounts: list[Mount]
    uid: int
    job: dict[str, str]
    renderers: list[dict[str, str]]
    memory: int | None

    @property
    def is_gvisor(self) -> bool:
        """Every Linux that can run the sandbox has this line."""
        return "NSpid" not in self.job


def sandbox_items(plan: Plan, store: Store) -> Iterator[Item]:
    try:
        engine = open_engine(store.settings).describe()
        trial = asyncio.run(run_trial(plan, store))
        seen = Seen.model_validate_json(trial.seen)
    except (RunnerError, ValidationError) as error:
        text = str(error) if isinstance(error, RunnerError) else "The probe's report cannot be read."
        problem, _, fix = text.partition("\n")
        yield Item.of("engine", _STARTS, [failed(problem, fix or "Until it does, nothing of its isolation is proved.")])
        return
    yield Item.of("engine", _STARTS, [passed(f"{engine}. The trial was run {trial.run_id}.")])
    yield from judge(trial, seen, store.settings)


def judge(trial: Trial, seen: Seen, settings: Settings) -> Iterator[Item]:
    yield Item.of("network", "The gate is the sandbox's only way out", _network(trial, seen))
    yield Item.of("files", "The sandbox has none of your files", _files(seen))
    yield Item.of("privileges", "The job has no privileges", _privileges(seen, settings))
    yield Item.of("chromium", "Chromium's own sandbox is on", [_chromium(seen, settings)])
    yield Item.of("stand-ins", "A login reaches its site without entering the sandbox", [_stand_ins(trial)])
    yield Item.of("audit", "The audit log is intact and holds no secret", _audit(trial))


def _either(holds: object, good: str, bad: str, fix: str = _ENGINE) -> Finding:
    return passed(good) if holds else failed(bad, fix)


def _network(trial: Trial, seen: Seen) -> Iterator[Finding]:
    # Some kernels put idle tunnel devices in every network namespace. With no route, they lead nowhere.
    others = [name for name in seen.interfaces if name != "lo"]
    has_link = seen.routes or any(name.startswith(("eth", "en", "veth", "tap", "docker", "br")) for name in others)
    interfaces = listed(seen.interfaces)
    yield _either(not has_link, f"It has no route, and these interfaces: {interfaces}", f"It has: {interfaces}")
    yield _either(
        trial.forbidden_connections == 0,
        "It could not reach a test server that was not allowed, either directly or through the gate.",
        "It reached a test server that was not allowed.",
    )


def _files(seen: Seen) -> Iterator[Finding]:
    root = [mount for mount in seen.mounts if mount.at == "/"]
    yield _either(root and root[-1].read_only, "Its root is read-only.", "Its root can be written to.")
    foreign = [mount.at for mount in seen.mounts if not _is_its_own(mount)]
    yield _either(not foreign, "Nothing of the host is mounted.", f"These are mounted: {listed(foreign)}")


def _is_its_own(mount: Mount) -> bool:
    place = PurePosixPath(mount.at)
    if mount.at == "/" or any(map(place.is_relative_to, _KERNEL_FOLDERS)):
        return True
    is_closed = mount.read_only or not mount.writable
    # The host's /run is a tmpfs too, and so is an engine's socket that is mounted from it.
    return (mount.type == "tmpfs" and place.suffix != ".sock") or (mount.at in _ENGINE_FILES and is_closed)


def _privileges(seen: Seen, settings: Settings) -> Iterator[Finding]:
    job, uid = seen.job, seen.uid
    is_shared = uid == 0 or any(account.pw_uid == uid for account in pwd.getpwall())
    yield _either(not is_shared, f"Its uid, {uid}, is that of no account here.", f"An account here has its uid, {uid}.")
    held = [name for name in ("CapEff", "CapPrm", "CapBnd") if job.get(name, "?").strip("0")]
    yield _either(not held, "It has no capabilities.", f"It has capabilities in {listed(held)}.")
    for name, wanted, what in (("NoNewPrivs", "1", "no-new-privileges"), ("Seccomp", "2", "A seccomp filter")):
        if name == "Seccomp" and seen.is_gvisor:
            yield passed("Its system calls go to gVisor, not to this machine's kernel.")
        elif job.get(name) != wanted and settings.runtime:
            yield confirm(f"{what} does not show under {settings.runtime}.", "See that the runtime has its equal.")
        else:
            yield _either(job.get(name) == wanted, f"{what} is on.", f"{what} is off.")
    if seen.memory is not None and seen.memory <= settings.memory:
        yield passed(f"Its memory is limited to {seen.memory >> 20:,} MiB.")
    else:
        yield confirm(
            "No memory limit shows inside it.",
            "Let the engine use cgroups. On Docker, `docker info` says what it lacks.",
        )


def _chromium(seen: Seen, settings: Settings) -> Finding:
    def is_confined(renderer: dict[str, str]) -> bool:
        if seen.is_gvisor:  # It shows no PID namespaces, and the job has no filter.
            return renderer.get("uid_map") != seen.job.get("uid_map") and renderer.get("Seccomp") == "2"
        is_nested = len(renderer.get("NSpid", "").split()) > len(seen.job.get("NSpid", "").split())
        # Kernels before 5.9 do not count filters.
        return is_nested and renderer.get("Seccomp_filters", "more") != seen.job.get("Seccomp_filters")

    fix = _ENGINE if settings.chromium_sandbox else "Allow user namespaces, and unset RUNNER_CHROMIUM_SANDBOX."
    return _either(
        seen.renderers and all(map(is_confined, seen.renderers)),
        "Each renderer has a namespace and a seccomp filter of its own.",
        "A page that breaks into its renderer can do all that the job can.",
        fix,
    )


def _stand_ins(trial: Trial) -> Finding:
    return _either(
        trial.login_arrived and not trial.login_entered,
        "An allowed test server got the real test cookie, and the browser held only a stand-in.",
        "The browser held the real test cookie." if trial.login_entered else "The test cookie did not reach its site.",
        _REPORT,
    )


def _audit(trial: Trial) -> Iterator[Finding]:
    yield _either(trial.log_is_intact, "The trial's log verifies.", "The trial's log does not verify.", _REPORT)
    good = "Neither the test cookie nor the test query is in it."
    yield _either(not trial.log_has_secret, good, "The test cookie or the test query is in it.", _REPORT)
