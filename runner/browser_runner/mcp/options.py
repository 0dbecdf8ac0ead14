"""What an agent's browser needs besides its run's plan, checked before anything is served."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from browser_runner.errors import InputError
from browser_runner.mcp.tools import ASK_PERSON, CLOSE, OPTIONAL, READ_WEB, STANDARD, WAIT, Tool
from browser_runner.policy_tools.load import read_policy
from browser_runner.run.plan import Plan
from browser_runner.run.spec import RunSpec
from browser_runner.settings import Settings
from browser_runner_proxy.policy.model import Policy

type Confirm = Literal["actions", "none"]


@dataclass(frozen=True, slots=True)
class McpOptions:
    tools: tuple[Tool, ...]
    confirm: Confirm | None
    viewport: tuple[int, int] | None = None

    @classmethod
    def of(cls, plan: Plan, *, confirm: Confirm | None = None) -> "McpOptions":
        """Raises InputError if the plan names an unknown tool, or has nobody to confirm."""
        named = _named_tools(plan.policy, plan.spec.policy)
        return cls(_tools(named, confirm, asks=plan.approvals != "deny", confirms=_confirms(confirm, plan)), confirm)

    @classmethod
    def before_sign_in(cls, spec: RunSpec, settings: Settings, *, confirm: Confirm | None) -> "McpOptions":
        """For a server whose session has expired, and which therefore has no plan yet."""
        named = _named_tools(read_policy(spec.policy).policy, spec.policy)
        asks = (spec.approvals or settings.approvals) != "deny"
        return cls(_tools(named, confirm, asks=asks, confirms=confirm == "actions"), confirm)

    def confirms(self, plan: Plan) -> bool:
        """Whether a person is asked before each action."""
        return _confirms(self.confirm, plan)


def _confirms(confirm: Confirm | None, plan: Plan) -> bool:
    # A grant with nobody to ask has got this far only if it was made --unattended.
    return confirm == "actions" or (confirm is None and plan.granted and plan.approvals != "deny")


def _tools(named: Sequence[Tool], confirm: Confirm | None, *, asks: bool, confirms: bool) -> tuple[Tool, ...]:
    if confirm == "actions" and not asks:
        raise InputError("--confirm actions asks a person, and --approvals deny asks nobody. Remove one of them.")
    # A wait carries out the action that a person has agreed to meanwhile.
    standard = [replace(tool, read_only=False) if confirms and tool.name == WAIT else tool for tool in STANDARD]
    return (*standard, *named, CLOSE, *([ASK_PERSON] if asks else []))


def _named_tools(policy: Policy, policy_file: Path | None) -> list[Tool]:
    known = [tool.name for tool in (*STANDARD, CLOSE, *OPTIONAL)]
    for index, name in enumerate(policy.tools):
        if name not in known:
            near = "".join(f' Did you mean "{match}"?' for match in get_close_matches(name, known, 1, 0.85))
            raise InputError(
                f'{policy_file}: tools[{index}]: there is no tool "{name}".{near}\n'
                f"A policy can add: {', '.join(tool.name for tool in OPTIONAL)}."
            )
    return [*(tool for tool in OPTIONAL if tool.name in policy.tools), *[READ_WEB] * policy.web]
