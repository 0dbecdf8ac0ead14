"""`runner approvals`, `runner approve` and `runner deny`."""

import json
import os
import shutil
from collections.abc import Sequence
from typing import Literal

import click

from browser_runner.approvals import queue
from browser_runner.approvals.display import grouped, list_lines, question_lines, rule_lines, short_view
from browser_runner.approvals.queue import Question, Reply
from browser_runner.errors import InputError
from browser_runner.settings import load_store_settings
from browser_runner.store.clock import rough_span
from browser_runner.store.database import Store
from browser_runner.terminal import one_line
from browser_runner_proxy.interfaces import Like

_LIKE = click.Choice(["run", "always"])


@click.command()
@click.option("--json", "as_json", is_flag=True, help="A JSON list.")
@click.option("--full", is_flag=True, help="Each question by itself, with all of its fields and rules.")
def approvals(as_json: bool, full: bool) -> None:
    """List the questions that wait for a person."""
    with Store.open(load_store_settings()) as store:
        questions, now = queue.waiting(store), store.now()
    if as_json:
        print(json.dumps([question.as_json() for question in questions], indent=2))
        return
    if not questions:
        print("No question is waiting.")
    width = shutil.get_terminal_size((1000, 0)).columns
    for group in [[question] for question in questions] if full else grouped(questions):
        lines = _list_lines(group, width) if len(group) > 1 else _question_lines(group[0], width, full=full)
        ids, left = " ".join(question.id for question in group), rough_span(group[0].expires_at - now)
        print(*lines, f"Within {left}: runner approve {ids}   or   runner deny {ids}\n", sep="\n")


def _question_lines(question: Question, width: int, *, full: bool) -> list[str]:
    """A question, and the rules that `--like` would teach."""
    lines = question_lines(question, width, whole=full)
    for tier, rule in question.choices.rules.items() if question.choices else ():
        if tier != "deny" or full:
            like = f"--like {'|'.join(question.likes(tier))}"
            lines.append(f"With deny {like}:" if tier == "deny" else f"With approve {like} --as {tier}:")
            lines += rule_lines(queue.rule_text(rule), width)
    if not full and short_view(question).folded:
        lines.append("`runner approvals --full` shows what is folded.")
    return lines


def _list_lines(questions: Sequence[Question], width: int) -> list[str]:
    lines = [*list_lines(questions, width), "With approve --like run --as read:"]
    for number, question in enumerate(questions, 1):
        if question.choices:
            lines += rule_lines(queue.rule_text(question.choices.rules["read"]), width, f"rule {number}")
    return [*lines, "`runner approvals --full` shows each by itself. Their ids follow, in this order."]


@click.command()
@click.argument("question_ids", metavar="ID...", nargs=-1, required=True)
@click.option("--like", type=_LIKE, help="Also allow requests of its shape: in this run, or always.")
@click.option("--as", "tier", type=click.Choice(["read", "write"]), help="The tier of that rule. [default: write]")
@click.option("--max", "most", type=click.IntRange(1), metavar="N", help="The rule allows only so many in a run.")
def approve(
    question_ids: Sequence[str], like: Like | None, tier: Literal["read", "write"] | None, most: int | None
) -> None:
    """Answer questions with yes. Without --like, that sends the one request that each shows, once."""
    if like is None and (tier or most):
        raise InputError("--as and --max describe the rule that --like teaches. Add --like run or --like always.")
    _answer(question_ids, Reply(True, queue.local_user(), like, tier or "write", most, from_operator=True))


@click.command()
@click.argument("question_ids", metavar="ID...", nargs=-1, required=True)
@click.option("--like", type=_LIKE, help="Also refuse requests of its shape, unasked: in this run, or always.")
def deny(question_ids: Sequence[str], like: Like | None) -> None:
    """Answer questions with no."""
    _answer(question_ids, Reply(False, queue.local_user(), like, from_operator=True))


def _answer(question_ids: Sequence[str], reply: Reply) -> None:
    """Check the reply against every question before it is given to any."""
    with Store.open(load_store_settings()) as store:
        questions = [queue.find(store, question_id) for question_id in dict.fromkeys(question_ids)]
        rules = [question.rule_for(reply) for question in questions]
        if (reply.approved or reply.like) and any(question.needs_terminal for question in questions):
            _require_terminal()
        for question, rule in zip(questions, rules, strict=True):
            queue.answer(store, question.id, reply)
            print(one_line(f"{'Approved' if reply.approved else 'Denied'}: {question.method} {question.url}"))
            if reply.approved and not question.count:
                print("The page has dropped that request, so nothing was sent.")
            if rule:
                kept = f"Kept with the session {question.session}" if reply.like == "always" else "For this run"
                print(f"{kept}:\n{queue.rule_text(rule)}")


def _require_terminal() -> None:
    # By stdin and not /dev/tty: an agent's shell often has its user's terminal as the controlling one.
    if not os.isatty(0):
        raise InputError(
            "This question comes from an agent's browser, so only a person may answer it: at a terminal, or in the "
            "console. It is still open.\nIf you are the agent, ask your user to run `runner approvals`."
        )
