"""What an MCP server needs besides its run's plan, checked before anything is served."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from browser_runner.errors import InputError
from browser_runner.mcp.tools import CLOSE, OPTIONAL, STANDARD, Tool
from browser_runner.run.plan import Plan

type Confirm = Literal["actions", "none"]


@dataclass(frozen=True, slots=True)
class McpOptions:
    tools: tuple[Tool, ...]
    confirm_actions: bool
    viewport: tuple[int, int] | None

    @classmethod
    def of(cls, plan: Plan, *, confirm: Confirm | None = None, viewport: tuple[int, int] | None = None) -> "McpOptions":
        if confirm == "actions" and plan.approvals == "deny":
            raise InputError("--confirm actions asks a person, and --approvals deny asks nobody. Remove one of them.")
        # A grant with nobody to ask has got this far only if it was made --unattended.
        by_default = confirm is None and plan.login.granted and plan.approvals != "deny"
        return cls((*STANDARD, *_named_tools(plan)), confirm == "actions" or by_default, viewport)


def _named_tools(plan: Plan) -> list[Tool]:
    known = [tool.name for tool in (*STANDARD, CLOSE, *OPTIONAL)]
    for index, name in enumerate(plan.policy.tools):
        if name not in known:
            near = "".join(f' Did you mean "{match}"?' for match in get_close_matches(name, known, 1, 0.85))
            raise InputError(
                f'{plan.spec.policy}: tools[{index}]: there is no tool "{name}".{near}\n'
                f"A policy can add: {', '.join(tool.name for tool in OPTIONAL)}."
            )
    return [tool for tool in OPTIONAL if tool.name in plan.policy.tools]
