"""How a `write` rule says that it is reversed: a request or a job, with placeholders to fill from the write."""

import re
from dataclasses import dataclass, field
from typing import Any

# {1} is the path's first wildcard. ":number" keeps only the last run of digits, and ":after=TEXT" what follows TEXT.
PLACEHOLDER = re.compile(
    r"\{(?P<source>[1-9][0-9]?|location|(?:json|field)\.[^{}:]+)(?:(?P<number>:number)|:after=(?P<after>[^{}?]+))?\}"
)


@dataclass(frozen=True, slots=True)
class UndoRequest:
    """Sent to the origin that took the write. `csrf` says where an anti-CSRF token is found and where it goes."""

    method: str
    target: str
    form: dict[str, str] | None = None
    json: Any = None
    headers: dict[str, str] = field(default_factory=dict)
    csrf: dict[str, str] | None = None


@dataclass(frozen=True, slots=True)
class UndoJob:
    """`sends` are the tables of the `write` rules that the job runs under, with paths on the write's own site."""

    job: str
    args: tuple[str, ...] = ()
    sends: tuple[dict[str, Any], ...] = ()


type Undo = UndoRequest | UndoJob
