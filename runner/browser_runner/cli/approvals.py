"""`runner approvals`, `runner approve` and `runner deny`."""

import json
import shutil

import click

from browser_runner.approvals import queue
from browser_runner.approvals.display import question_lines
from browser_runner.settings import load_store_settings
from browser_runner.store.clock import rough_span
from browser_runner.store.database import Store
from browser_runner.terminal import one_line


@click.command()
@click.option("--json", "as_json", is_flag=True, help="A JSON list.")
def approvals(as_json: bool) -> None:
    """List the questions that wait for a person."""
    with Store.open(load_store_settings()) as store:
        questions = queue.waiting(store)
    if as_json:
        print(json.dumps([question.as_json() for question in questions], indent=2))
        return
    if not questions:
        print("No question is waiting.")
    for question in questions:
        print(*question_lines(question, shutil.get_terminal_size((1000, 0)).columns), sep="\n")
        left = rough_span(question.expires_at - store.now())
        print(f"Within {left}: runner approve {question.id}   or   runner deny {question.id}\n")


@click.command()
@click.argument("question_id", metavar="ID")
def approve(question_id: str) -> None:
    """Answer a question with yes. That covers the one request that it shows, once."""
    _answer(question_id, approved=True)


@click.command()
@click.argument("question_id", metavar="ID")
def deny(question_id: str) -> None:
    """Answer a question with no."""
    _answer(question_id, approved=False)


def _answer(question_id: str, *, approved: bool) -> None:
    with Store.open(load_store_settings()) as store:
        question = queue.answer(store, question_id, queue.Reply(approved, queue.local_user()))
    print(one_line(f"{'Approved' if approved else 'Denied'}: {question.method} {question.url}"))
