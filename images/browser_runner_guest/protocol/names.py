"""Names for files that must not replace one another."""

import itertools
import re
from collections.abc import Iterator

MAX_NAME = 255  # Bytes.


def numbered_names(name: str) -> Iterator[str]:
    """Yield `report.csv`, `report (1).csv`, `report (2).csv` and so on, as a browser names its downloads."""
    yield name
    extension = re.search(r"(?<=.)(\.tar)?\.\w{1,16}$|$", name)
    assert extension
    stem = re.sub(r" \([0-9]+\)$", "", name[: extension.start()])
    for number in itertools.count(1):
        ending = f" ({number}){extension[0]}"
        yield stem.encode()[: MAX_NAME - len(ending.encode())].decode(errors="ignore") + ending
