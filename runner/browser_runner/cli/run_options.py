"""The options of `runner run`, which `runner mcp` and `runner check` share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli.policy_options import policy_options
from browser_runner.errors import InputError
from browser_runner.terminal import one_line, say

if TYPE_CHECKING:
    from browser_runner.run.plan import Plan
    from browser_runner.run.spec import RunSpec

_OPTIONS = (
    click.option("--state", type=Path, metavar="FILE", help="A login for this run only; - is stdin."),
    click.option("--grant", multiple=True, metavar="SITE", help="Borrow a site's login from your own browser."),
    click.option("--secret", multiple=True, metavar="VAR=SITE", help="Allow SITE, with the key in $VAR shielded."),
    click.option("--readable", multiple=True, metavar="COOKIE", help="Give the job this cookie's real value."),
    click.option("--save-storage", is_flag=True, help="Keep the session's localStorage and IndexedDB."),
    click.option("--in", "inputs", multiple=True, type=Path, metavar="PATH", help="Copy a file or folder to /job/in."),
    click.option("--out", type=Path, metavar="DIR", help="Copy /job/out, where downloads land, to this folder."),
    click.option("--env", multiple=True, metavar="KEY=VALUE", help="Set a variable. None of yours goes in."),
    click.option("--audit", type=Path, metavar="FILE", help="Also append this run's audit events to a file."),
    click.option("--result", type=Path, metavar="FILE", help="Write {run_id, outcome, job_exit, value} to a file."),
    click.option("--timeout", type=float, metavar="SECONDS", help="End the run after this long. [default: 600]"),
    click.option("--approval-timeout", type=float, metavar="SECONDS", help="How long a question waits. [default: 300]"),
    click.option(
        "--approvals",
        type=click.Choice(["ask", "queue", "deny"]),
        help="Ask at the terminal, only queue the question, or refuse. [default: ask with a terminal, else deny]",
    ),
    click.option("--actor", metavar="NAME", help="Who acts, in questions and the audit log."),
    click.option("--task", metavar="TEXT", help="What the run is for, shown with each question."),
    click.option("--ca-file", type=Path, metavar="FILE", help="Trust this CA too, for the sites' certificates."),
    click.option("--resolve", multiple=True, metavar="NAME=ADDRESS", help="Dial that address for that name."),
    click.option("--image", metavar="IMAGE", help="An image built on the runner's, with the job's own packages."),
)


def run_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds keyword parameters, all of which `spec_from` takes."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return policy_options(command)


def spec_from(options: Mapping[str, Any], **more: Any) -> "RunSpec":
    from browser_runner.run.spec import RunSpec

    values = dict(options)
    values["policy"] = values.pop("policy_file")
    values["env"] = dict(map(parse_variable, values["env"]))
    return RunSpec(**values | more)


def admit_at_terminal(plan: "Plan") -> None:
    """Refuse a plan that would ask at a terminal that is not there, and show its warnings."""
    from browser_runner.approvals.prompt import has_terminal

    if plan.approvals == "ask" and not has_terminal():
        raise InputError("--approvals ask needs a terminal, and there is none. Use --approvals queue or deny.")
    for warning in plan.login.warnings:
        say(f"runner: {one_line(warning)}")


def parse_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError('--env takes KEY=VALUE. To pass on a variable of yours, write --env KEY="$KEY".')
    return name, value
