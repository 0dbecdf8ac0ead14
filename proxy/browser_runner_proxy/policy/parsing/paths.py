"""A request's path, the ways in which servers might read it, and the patterns that rules hold against it."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from browser_runner_proxy.policy.globs import Glob, Match

type Segments = tuple[str, ...]

_DECODINGS = 3
_UNCLEAR = re.compile(r"[\x00-\x1f\x7f\\;\ufffd]|%[0-9a-fA-F]{2}|%u[0-9a-fA-F]{4}|(^|/)[. ]*(/|$)")
_IGNORED_END = re.compile(r"[;\x00-\x1f?#].*", re.DOTALL)
SCRIPT_SUFFIXES = (".php", ".asp", ".aspx", ".ashx", ".jsp", ".jspa", ".cgi", ".pl", ".cfm", ".do", ".action")


def fold(text: str) -> str:
    """The text as the most forgiving server would compare it."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).upper().casefold()


def decode_fully(text: str) -> str:
    """Undo percent-encoding as a chain of proxies and servers might, each decoding once."""
    for _ in range(_DECODINGS):
        text = unquote(text)
    return text


def _is_clear(segment: str) -> bool:
    return not _UNCLEAR.search(unicodedata.normalize("NFKC", segment))


class Path:
    """`segments` is the plain reading: split at slashes, decoded once, with no account taken of a last slash."""

    def __init__(self, raw: str) -> None:
        self._raw = raw
        parts = raw.removesuffix("/").split("/")[1:]
        self.segments: Segments = tuple(map(unquote, parts) if "%" in raw else parts)

    @cached_property
    def is_clear(self) -> bool:
        """Whether servers agree on the segments, leaving aside whether an encoded slash divides one."""
        return all(map(_is_clear, self.segments))

    @cached_property
    def lenient(self) -> Segments:
        """Decoded, folded, without `;parameters`, empty segments and trailing dots, and with `..` resolved."""
        resolved: list[str] = []
        for segment in self._split_leniently():
            if segment == "..":
                del resolved[-1:]
            else:
                resolved.append(segment)
        return tuple(resolved)

    @cached_property
    def readings(self) -> frozenset[Segments]:
        """Every path that some server might take this one for, folded."""
        found = {tuple(map(fold, self.segments)), self._split_leniently(), self.lenient}
        for index, segment in enumerate(self.lenient):
            if segment.endswith(SCRIPT_SUFFIXES):
                # /admin.php/x runs admin.php, and /index.php/admin is routed as /admin.
                found.add(self.lenient[: index + 1])
                if segment.startswith("index."):
                    found.add(self.lenient[:index] + self.lenient[index + 1 :])
                break
        for reading in [reading for reading in found if reading and "." in reading[-1]]:
            *folders, last = reading
            found |= {(*folders, last.partition(".")[0]), (*folders, last.rpartition(".")[0])}
        if self._raw.endswith("/"):
            found.add((*self.lenient, ""))
        return frozenset(found)

    def _split_leniently(self) -> Segments:
        parts = fold(decode_fully(self._raw)).replace("\\", "/").split("/")
        bare = (_IGNORED_END.sub("", part).strip() for part in parts)
        return tuple(kept for part in bare if (kept := part if part == ".." else part.rstrip(". ")))


@dataclass(frozen=True, slots=True)
class PathPattern:
    """`runs` are the stretches of single-segment patterns between one `**` and the next."""

    text: str
    runs: tuple[tuple[Glob, ...], ...]
    folded_runs: tuple[tuple[Glob, ...], ...]

    @classmethod
    def parse(cls, text: str) -> "PathPattern":
        runs: list[list[Glob]] = [[]]
        for part in text.removesuffix("/").split("/")[1:]:
            if part == "**":
                runs.append([])
            elif "**" in part:
                raise ValueError(f'** must be a whole segment, not part of "{part}".')
            elif unquote(part) in ("", ".", ".."):
                raise ValueError('the path has an empty segment, "." or "..".')
            else:
                runs[-1].append(Glob(tuple(map(unquote, part.split("*")))))
        folded = (tuple(glob.mapped(fold) for glob in run) for run in runs)
        return cls(text, tuple(map(tuple, runs)), tuple(folded))

    @property
    def literals(self) -> list[str]:
        """Folded segments that some reading of a path must have, for the answer to be anything but no."""
        return [glob.pieces[0] for run in self.folded_runs for glob in run if glob.is_literal]

    @property
    def wildcards(self) -> int:
        return len(self.runs) - 1 + sum(len(glob.pieces) - 1 for run in self.runs for glob in run)

    def match(self, path: Path) -> Match:
        if _place(self.runs, path.segments) is not None:
            # An encoded slash is clear only where the pattern has one too.
            has_own_slashes = "".join(path.segments).count("/") == self.text.lower().count("%2f")
            is_clear = path.is_clear or all(map(_is_clear_under, self.align(path), path.segments))
            return Match.YES if is_clear and has_own_slashes else Match.CANNOT_TELL
        if any(_place(self.folded_runs, reading) is not None for reading in path.readings):
            return Match.CANNOT_TELL
        return Match.NO

    def align(self, path: Path) -> list[Glob | None]:
        """For each segment of a path that matches, the pattern that it met, or None under `**`."""
        aligned: list[Glob | None] = [None] * len(path.segments)
        for run, start in zip(self.runs, _place(self.runs, path.segments) or (), strict=False):
            aligned[start : start + len(run)] = run
        return aligned

    def capture(self, path: Path) -> list[Segments]:
        """What each wildcard stands for, from the left. Only `**` can stand for more or less than one segment."""
        captured: list[Segments] = []
        end = 0
        for number, start in enumerate(_place(self.runs, path.segments) or ()):
            if number:
                captured.append(path.segments[end:start])
            for glob, segment in zip(self.runs[number], path.segments[start:], strict=False):
                captured += [(text,) for text in glob.capture(segment) or ()]
            end = start + len(self.runs[number])
        return captured


def _is_clear_under(glob: Glob | None, segment: str) -> bool:
    """A name that starts or ends with an encoded slash, or is one, is clear where the pattern spells all of it out."""
    if glob is not None and glob.is_literal and "/" in segment:
        return segment == "/" or _is_clear(segment.removeprefix("/").removesuffix("/"))
    return _is_clear(segment)


def _place(runs: Sequence[Sequence[Glob]], segments: Segments) -> list[int] | None:
    """Where each run starts among the segments, or None if they do not fit."""

    def fits(run: Sequence[Glob], start: int) -> bool:
        return all(glob.matches(segments[start + offset]) for offset, glob in enumerate(run))

    if len(runs) == 1:
        return [0] if len(runs[0]) == len(segments) and fits(runs[0], 0) else None
    first, *middle, last = runs
    free, end = len(first), len(segments) - len(last)
    if free > end or not fits(first, 0) or not fits(last, end):
        return None
    starts = [0]
    for run in middle:
        start = next((start for start in range(free, end - len(run) + 1) if fits(run, start)), None)
        if start is None:
            return None
        starts.append(start)
        free = start + len(run)
    return [*starts, end]
