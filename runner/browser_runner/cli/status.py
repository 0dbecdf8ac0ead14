"""`runner status`."""

import json
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import click

from browser_runner.errors import RunnerError
from browser_runner.settings import APP_NAME, Settings, load_settings
from browser_runner.store.clock import rough_span
from browser_runner.terminal import one_line

type Facts = dict[str, Any]


@click.command()
@click.option("--json", "as_json", is_flag=True, help="A JSON object.")
def status(as_json: bool) -> None:
    """Show the engine, the image, the state folder and what is live. It exits 125 if a run could not start."""
    settings = load_settings()
    facts: Facts = {"version": version(APP_NAME), "home": str(settings.home), "problems": []}
    parts: tuple[Callable[[Settings, Facts], None], ...] = (_ask_engine, _ask_store)
    for part in parts:
        try:
            part(settings, facts)
        except RunnerError as error:
            facts["problems"].append(str(error))
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        for label, lines in _rows(facts).items():
            for number, line in enumerate(lines):
                print(f"{'' if number else label:<11}{one_line(line)}")
    sys.exit(RunnerError.exit_code if facts["problems"] else 0)


def _ask_engine(settings: Settings, facts: Facts) -> None:
    from browser_runner.sandbox.engine import open_engine

    engine = open_engine(settings)
    facts["engine"] = engine.describe() + (f", runtime {settings.runtime}" if settings.runtime else "")
    facts["image"] = settings.image or engine.built_image()


def _ask_store(settings: Settings, facts: Facts) -> None:
    from browser_runner.approvals import queue
    from browser_runner.sessions.vault import Vault
    from browser_runner.store import runs
    from browser_runner.store.database import Store

    with Store.open(settings) as store:
        facts["database"] = store.location
        facts["runs"] = [run.as_json() for run in runs.live(store)]
        facts["sessions"] = [
            {
                "name": session.name,
                "seconds_left": round(session.expires_at - store.now()),
                "signed_out": session.signed_out_at is not None,
                "trouble": session.trouble(store.now()),
            }
            for session in Vault(store).list()
        ]
        # Looking must not make a key.
        facts["key"] = store.meta("key") and store.keys.id
        facts["questions"] = len(queue.waiting(store))


def _session_line(session: Facts) -> str:
    return ", ".join(filter(None, [session["name"], f"{rough_span(session['seconds_left'])} left", session["trouble"]]))


def _rows(facts: Facts) -> dict[str, list[str]]:
    wordings: dict[str, Callable[[Any], list[str]]] = {
        "version": lambda text: [text],
        "engine": lambda text: [text],
        "image": lambda name: [name or "not built yet: the first run builds it, or `runner image build`"],
        "home": lambda text: [text],
        "database": lambda text: [text],
        "key": lambda key_id: [f"found (id {key_id})" if key_id else "not needed yet"],
        "sessions": lambda found: list(map(_session_line, found)) or ["none"],
        "runs": lambda found: [f"{r['run_id']} {r['actor']} {r['task'] or ''}".strip() for r in found] or ["none live"],
        "questions": lambda count: [f"{count} waiting: see `runner approvals`" if count else "none waiting"],
        "problems": lambda found: [line for problem in found for line in problem.split("\n")],
    }
    return {name: wording(facts[name]) for name, wording in wordings.items() if name in facts}
