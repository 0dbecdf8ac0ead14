"""The threats that the product answers, one TOML file for each area. Tests name theirs in a `threat` marker."""

import ast
import tomllib
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]


def areas():
    """Each area's title, and its threats by id."""
    tables = [tomllib.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("*.toml"))]
    return {table.pop("title"): table for table in tables}


def marked_tests():
    """For each id that a marker names, the tests that carry it."""
    found = defaultdict(list)
    for path in sorted(ROOT.glob("tests/**/test_*.py")):
        for statement in ast.parse(path.read_text()).body:
            name = f"::{statement.name}" if hasattr(statement, "name") else ""
            for call in ast.walk(statement):
                if isinstance(call, ast.Call) and ast.unparse(call.func) == "pytest.mark.threat":
                    for argument in call.args:
                        found[argument.value].append(f"{path.relative_to(ROOT)}{name}")
    return found
