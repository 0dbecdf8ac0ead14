"""Replace secrets in a stream of bytes.

The output is the same however the input is split, and only a tail that could begin a secret is held back.
"""

from bisect import bisect_left
from collections import defaultdict
from itertools import batched

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from browser_runner_proxy.secrets.echoes import echoes, fitted

ANCHOR = 8
OLD_VALUES_KEPT = 1000
# The library searches for a few dozen patterns with vector instructions, some thirty times as fast as for more.
_GROUP = 48
_MAX_GROUPS = 12


class Watchlist:
    """The secrets that one origin could echo. A form is found by its first bytes, its anchor, and then compared."""

    def __init__(self) -> None:
        self.longest = 0
        self._values: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._forms: dict[bytes, dict[bytes, bytes]] = {}
        self._sorted_anchors: list[bytes] = []
        self._new_anchors: list[bytes] = []
        self._open_group: tuple[bytes, ...] = ()
        self._searchers: list[BytesAhoCorasick] = []

    def __bool__(self) -> bool:
        return self.longest > 0

    def add(self, secret: str, stand_in: str) -> None:
        values = self._values[stand_in.rpartition(".")[2]]
        if secret in values:
            return
        if len(values) >= OLD_VALUES_KEPT:
            oldest = next(iter(values))
            for form in echoes(oldest, values.pop(oldest)):
                self._forms.get(form[:ANCHOR], {}).pop(form, None)
        values[secret] = stand_in
        for form, replacement in echoes(secret, stand_in).items():
            if len(form) < ANCHOR:
                continue
            if form[:ANCHOR] not in self._forms:
                self._new_anchors.append(form[:ANCHOR])
            self._forms.setdefault(form[:ANCHOR], {}).setdefault(form, replacement)
            self.longest = max(self.longest, len(form))

    def scrub(self, data: bytes) -> bytes:
        return Scrubber(self).feed(data, last=True) if self else data

    def scrub_text(self, text: str) -> str:
        return self.scrub(text.encode("utf-8", "surrogatepass")).decode("utf-8", "surrogatepass")

    def starts(self, data: bytes) -> list[int]:
        """Every offset at which a form could begin, in order."""
        self._index_new_anchors()
        starts = set(range(max(0, len(data) - ANCHOR + 1), len(data)))
        for searcher in self._searchers:
            for _, start, end in searcher.find_matches_as_indexes(data):
                # The search skips an anchor that overlaps the one before.
                starts.update(range(start, end))
        return sorted(starts)

    def could_grow(self, data: bytes, start: int) -> bool:
        """Whether data[start:] is the beginning of a longer form."""
        if len(data) - start >= self.longest:
            return False
        tail = data[start:]
        if len(tail) >= ANCHOR:
            return any(len(form) > len(tail) and form.startswith(tail) for form in self._forms.get(tail[:ANCHOR], ()))
        at = bisect_left(self._sorted_anchors, tail)
        return at < len(self._sorted_anchors) and self._sorted_anchors[at].startswith(tail)

    def match(self, data: bytes, start: int) -> tuple[int, bytes] | None:
        """The length of the longest form at the offset, and its replacement."""
        forms = self._forms.get(data[start : start + ANCHOR], {})
        found = max((form for form in forms if data.startswith(form, start)), key=len, default=None)
        return None if found is None else (len(found), forms[found])

    def _index_new_anchors(self) -> None:
        new, self._new_anchors = self._new_anchors, []
        if not new:
            return
        self._sorted_anchors = sorted(self._sorted_anchors + new)
        groups = list(batched((*self._open_group, *new), _GROUP))
        full = self._searchers[:-1] if self._open_group else self._searchers
        if len(full) + len(groups) > _MAX_GROUPS:
            self._searchers, self._open_group = [_searcher(tuple(self._sorted_anchors))], ()
        else:
            self._searchers, self._open_group = [*full, *map(_searcher, groups)], groups[-1]


def _searcher(anchors: tuple[bytes, ...]) -> BytesAhoCorasick:
    return BytesAhoCorasick(anchors, matchkind=MatchKind.LeftmostFirst)


class Scrubber:
    """With `keep_length`, each replacement is cut or padded to the length of what it replaces."""

    def __init__(self, watchlist: Watchlist, *, keep_length: bool = False) -> None:
        self._watchlist = watchlist
        self._keep_length = keep_length
        self._held = b""
        self._replaced = 0  # How many of the held bytes end a form that has been replaced already.

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        data, done = self._held + chunk, self._replaced
        cut, output = len(data), []
        for start in self._watchlist.starts(data):
            if not last and self._watchlist.could_grow(data, start):
                cut = start
                break
            # Forms that overlap are all replaced. Else a value of the job's choosing could uncover a secret's end.
            if (match := self._watchlist.match(data, start)) and start + match[0] > done:
                length, replacement = match
                if self._keep_length:
                    replacement = fitted(replacement, length)
                output += [data[done:start], replacement[max(0, done - start) :]]
                done = start + length
        self._held, self._replaced = data[cut:], max(0, done - cut)
        return b"".join([*output, data[done:cut]])
