"""`runner session teach` and `runner session rules`."""

import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli.session_options import open_sessions, port_option, reach_options
from browser_runner.run.spec import RunSpec
from browser_runner.sessions.manage import Sessions
from browser_runner.sessions.vault import Vault
from browser_runner.sessions.vault_info import check_name
from browser_runner.store import taught_rules
from browser_runner.store.database import Store
from browser_runner.terminal import one_line, say

if TYPE_CHECKING:
    from browser_runner.sessions.teaching import Lesson
    from browser_runner_proxy.secrets.learning import Observation


@click.command()
@click.argument("name")
@port_option
@reach_options
def teach(name: str, port: int, **reach: Any) -> None:
    """Look around the app yourself, so that runs can read it without questions."""
    import asyncio

    from browser_runner.cli.watching import teach_through_view

    with open_sessions() as (store, sessions):
        seen = asyncio.run(teach_through_view(name, store, RunSpec(**reach), port))
        lesson = lesson_from(store, name, seen)
        if not (lesson.tables() or lesson.still_asking):
            print("Nothing to teach: runs can already send all that the app sent.")
        offer_lesson(sessions, name, lesson)


@click.command()
@click.argument("name")
@click.option("--forget", type=int, multiple=True, metavar="N", help="Delete the rule with this number; repeatable.")
def rules(name: str, forget: Sequence[int]) -> None:
    """Print a session's taught rules as policy TOML, or forget one."""
    with open_sessions() as (store, sessions):
        if not (found := taught_rules.read(store, check_name(name))):
            Vault(store).info(name)
        for number in dict.fromkeys(forget):
            sessions.forget(name, number)
            print(f"Forgot rule {number} of session {name}.")
    if not forget:
        print("\n\n".join(map(_as_toml, found)) or f"# Nothing is taught yet. See `runner session teach {name}`.")


def lesson_from(store: Store, name: str, seen: Sequence["Observation"]) -> "Lesson":
    from browser_runner.approvals.lasting import LastingRules
    from browser_runner.sessions.teaching import find_lesson

    return find_lesson(Vault(store).export(name), seen, LastingRules(store, name, None).current())


def offer_lesson(sessions: Sessions, name: str, lesson: "Lesson") -> None:
    """Show the rules, and store those that the person confirms."""
    from browser_runner_proxy.policy.rules import Tier

    for offer in lesson.still_asking:
        say(one_line(f"Will still ask: {offer.shape or 'a request'} ({offer.why_not(Tier.READ, always=True)})"))
    if not (tables := lesson.tables()):
        return
    say("While you looked around, the app sent these. As reads, any run of this session can send them unasked:")
    for number, table in enumerate(tables, 1):
        say(f"{number:>4}  {one_line(_summary(table))}")
    if (left_out := _ask_which(len(tables))) is None or not (tables := lesson.tables(left_out)):
        print("Nothing was taught.")
        return
    sessions.teach(name, tables)
    print(f"Taught {len(tables)} to session {name}. `runner session rules {name}` lists them.")


def _ask_which(count: int) -> set[int] | None:
    """The numbers to leave out, or None for a no. The end of stdin is a no."""
    while True:
        print("Keep them? y: all; n: none; or the numbers to leave out [n]: ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline().strip().lower()
        if answer in ("", "n", "no"):
            return None
        if answer in ("y", "yes"):
            return set()
        words = re.split("[, ]+", answer)
        if all(word.isdecimal() and 1 <= int(word[:9]) <= count for word in words):
            return set(map(int, words))


def _summary(table: Any) -> str:
    from browser_runner_proxy.policy.drafts import toml_value

    if background := table.get("background"):
        return f"every request to {background['site']} carries {toml_value(background['words'])}: that alone holds none"
    rest = (f"{key} = {toml_value(value)}" for key, value in table.items() if key not in ("match", "tier", "exact"))
    return "  ".join([table["match"], *(part for part in rest if not part.startswith("only_fields"))])


def _as_toml(rule: taught_rules.TaughtRule) -> str:
    from browser_runner_proxy.policy.drafts import rule_lines

    scope = f", for the actor {rule.scope.actor} under the policy {rule.scope.policy[:12]}" if rule.scope else ""
    heading = one_line(f"# {rule.number}: taught by {rule.by} at {rule.at}{scope}")
    if "background" in rule.table:
        return f"{heading}\n# {one_line(_summary(rule.table))}"
    return "\n".join([heading, *rule_lines(rule.table)])
