"""Measure contenders in turn, so that a machine that speeds up or slows down affects them all alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """The first contender is the baseline.

    A contender does the work once and raises if the outcome is wrong. It is timed, unless it returns a figure of
    its own, in `unit`. `settle` runs untimed after each, so that no contender pays for another's clean-up.
    """

    title: str
    contenders: dict[str, Callable[[], float | None]]
    rounds: int = 15
    unit: str = "ms"
    settle: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Spread:
    low: float
    median: float
    high: float

    @classmethod
    def of(cls, samples):
        """The quartiles."""
        if len(samples) == 1:
            return cls(*samples * 3)
        return cls(*statistics.quantiles(samples, n=4, method="inclusive"))

    def show(self, digits, unit):
        return f"{self.median:,.{digits}f}{unit} ({self.low:,.{digits}f} to {self.high:,.{digits}f})"


def measure(row, rounds):
    """Each contender's samples. A first round warms caches and is dropped; each round starts one place further on.

    Work so long that it has only one round gets no warming.
    """
    warming = int(rounds > 1)
    names = list(row.contenders)
    samples = {name: [] for name in names}
    for number in range(rounds + warming):
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            started = time.perf_counter()
            figure = row.contenders[name]()
            samples[name].append((time.perf_counter() - started) * 1000 if figure is None else figure)
            row.settle()
    return {name: figures[warming:] for name, figures in samples.items()}


def table_lines(row, samples):
    """Markdown. A ratio is taken within each round, then summarised."""
    baseline = next(iter(samples.values()))
    for name, figures in samples.items():
        ratios = [figure / base for figure, base in zip(figures, baseline, strict=True)]
        title, ratio = (row.title, "baseline") if figures is baseline else ("", Spread.of(ratios).show(2, "x"))
        yield f"| {title} | {name} | {Spread.of(figures).show(0, f' {row.unit}')} | {ratio} | {len(figures)} |"
