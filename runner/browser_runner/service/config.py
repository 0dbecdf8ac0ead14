"""What the operator has decided on the command line of `runner serve`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from browser_runner.run.spec import RunSpec
from browser_runner.settings import Settings


@dataclass(frozen=True, slots=True)
class Limits:
    pool: int
    max_runs: int
    max_queue: int
    max_disk: int
    grace: float


@dataclass(frozen=True, slots=True)
class Config:
    """`spec` has the options that the operator gave to every run. `policies` are files, and folders of them."""

    settings: Settings
    spec: RunSpec
    policies: Sequence[Path]
    limits: Limits
    # The console keeps its pass in the tab's memory, where an agent with the person's shell cannot read it.
    tab_only: bool = False
    # Waiting sandboxes load a policy's start page.
    preload: bool = False
