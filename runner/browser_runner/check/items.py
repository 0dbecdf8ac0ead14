"""An item of the preflight is the worst of its findings. Findings name things, and never quote a secret."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from browser_runner.terminal import one_line

type Status = Literal["pass", "confirm", "fail"]

_WORST_FIRST: tuple[Status, ...] = ("fail", "confirm", "pass")


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    text: str
    fix: str | None = None


def passed(text: str) -> Finding:
    return Finding("pass", text)


def confirm(text: str, fix: str) -> Finding:
    return Finding("confirm", text, fix)


def failed(text: str, fix: str) -> Finding:
    return Finding("fail", text, fix)


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    title: str
    status: Status
    findings: Sequence[Finding]

    @classmethod
    def of(cls, id: str, title: str, findings: Iterable[Finding], otherwise: str = "") -> "Item":
        """`otherwise` says why it passes, if nothing was found."""
        found = sorted(findings, key=lambda finding: _WORST_FIRST.index(finding.status)) or [passed(otherwise)]
        return cls(id, title, found[0].status, found)

    def lines(self) -> Iterator[str]:
        yield f"{'FAIL' if self.status == 'fail' else self.status:<9}{self.title}"
        for finding in self.findings:
            yield f"{'':<11}{one_line(finding.text)}"
            if finding.fix:
                yield f"{'':<13}fix: {one_line(finding.fix)}"
