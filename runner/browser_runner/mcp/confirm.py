"""`--confirm actions`: a person agrees to each action before the browser takes it."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from browser_runner.mcp.arguments import Arguments, refs_in
from browser_runner.mcp.reply import CallRefused
from browser_runner.mcp.snapshots import Snapshots
from browser_runner_proxy.http import Origin
from browser_runner_proxy.interfaces import ApprovalRequest, Event
from browser_runner_proxy.policy.sites import parse_url

if TYPE_CHECKING:
    from browser_runner.run.run import Run

type Fields = tuple[tuple[str, str], ...]

# The model's own account of an element could mislead, and refs are shown with their lines.
_NOT_SHOWN = ("element", "startElement", "endElement", "target", "startTarget", "endTarget", "fields")
_PASSWORD = re.compile("password|passphrase|passcode", re.IGNORECASE)
_NOT_APPROVED = {"denied": "A person said no", "expired": "Nobody answered in time", "too_many": "Nobody can be asked"}


async def confirm(run: "Run", tool: str, arguments: Arguments, origin: Origin | None, fields: Fields) -> None:
    """Ask a person whether the agent may take an action. Raises CallRefused unless they say yes."""
    question = ApprovalRequest(
        "action", tool, str(origin or "no site"), "each action of this agent needs your yes", fields
    )
    await ask_for_consent(run, question, Event(origin.site if origin else "", tool, " ".join(refs_in(arguments))))


async def ask_for_consent(run: "Run", question: ApprovalRequest, event: Event) -> None:
    """Ask a person, and log their answer as `event`. Raises CallRefused unless it is yes."""
    assert run.person
    answer = await run.person.ask(question)
    approved = answer.outcome == "approved"
    run.log.write(replace(event, decision="allowed" if approved else "denied", human_approval=answer.approval))
    if not approved:
        raise CallRefused(
            f"{_NOT_APPROVED[answer.outcome]}, so this action was not taken. Do not retry it: tell the user."
        )


def origin_of(url: str) -> Origin | None:
    with suppress(ValueError):
        return parse_url(url)[0]
    return None


def shown_fields(arguments: Arguments, snapshots: Snapshots) -> Fields:
    shown = []
    for holder in (arguments, *arguments.get("fields", ())):
        elements = [(ref, snapshots.element(ref).label) for ref in refs_in({**holder, "fields": ()})]
        shown += [("ref", f"{ref}, which the page calls: {line}") for ref, line in elements]
        is_password = any(_PASSWORD.search(line) for _, line in elements)
        for name, value in holder.items():
            if is_password and name in ("text", "value"):
                shown.append((name, "(a password, hidden)"))
            elif name not in _NOT_SHOWN and (holder is arguments or name == "value"):
                shown.append((name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)))
    return tuple(shown)
