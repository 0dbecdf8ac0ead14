"""Replace secrets in a stream of bytes.

The output is the same however the input is split. What is held back never depends on how much of a secret it
matches: a job that has its own bytes streamed back would learn the secret from that, a character at a time.
When a stream pauses, the one thing that counts is whether what is held has a secret's first eight bytes.
"""

import math
import string
from collections import defaultdict
from collections.abc import Callable
from itertools import batched

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from browser_runner_proxy.secrets.budget import Budget, size_of
from browser_runner_proxy.secrets.scrubbing.codings import Withheld
from browser_runner_proxy.secrets.scrubbing.echoes import echoes, fitted
from browser_runner_proxy.secrets.values.classify import MAX_SECRET

ANCHOR = 8
OLD_VALUES_KEPT = 1000
_EMPTY_SIZE = 2048
# The library searches for a few dozen patterns with vector instructions, many times as fast as for more.
_GROUP = 48
_MAX_GROUPS = 12
# A table is three times as fast as the library's own choice for many patterns, and takes some 2 KB for each.
_MAX_IN_TABLE = 10_000
# A stream is held back from its last byte that is outside the alphabet in which the secrets are written.
_TOKEN_ALPHABET = (string.ascii_letters + string.digits + "!\"#$%&'*+-./:;=?@\\^_`|~").encode()
_LINE_ALPHABET = bytes(byte for byte in range(256) if byte not in b"\r\n")

# Is given the stand-in of each secret that is found. It may raise, to end the stream before that secret.
type OnHit = Callable[[str], None]


def _ignore(stand_in: str) -> None:
    pass


class Watchlist:
    """The secrets that one origin could echo. A form is found by its first bytes, its anchor, and then compared.

    No form is longer than `reach`, which is rounded up so that it says little of any. `on_add` hears of each secret.
    Each form is also kept as the `charsets` write it.
    """

    def __init__(
        self,
        on_add: Callable[[str], None] = lambda secret: None,
        budget: Budget | None = None,
        charsets: tuple[str, ...] = (),
    ) -> None:
        self.reach = 0
        self._on_add, self._budget, self._charsets = on_add, budget or Budget(math.inf), charsets
        self._budget.take(_EMPTY_SIZE)
        self._alphabet = _TOKEN_ALPHABET
        self._values: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._forms: dict[bytes, dict[bytes, tuple[bytes, str]]] = {}
        self._wider: dict[tuple[str, ...], Watchlist] = {}
        self._new_anchors: list[bytes] = []
        self._open_group: tuple[bytes, ...] = ()
        self._searchers: list[BytesAhoCorasick] = []

    def __bool__(self) -> bool:
        return self.reach > 0

    def add(self, secret: str, stand_in: str) -> None:
        values = self._values[stand_in.rpartition(".")[2]]
        if secret in values:
            return
        # A secret has up to some hundreds of forms, which are made before they can be charged for.
        if len(secret) > MAX_SECRET:
            raise Withheld(f"a token is over {MAX_SECRET >> 10} KiB, too long to be checked for")
        if len(values) >= OLD_VALUES_KEPT:
            oldest = next(iter(values))
            self._forget(oldest, values.pop(oldest))
        forms = self._forms_of(secret, stand_in)
        # The secret itself stays charged for, since whoever hears of it keeps it.
        self._budget.take(size_of(secret) + sum(map(size_of, forms)))
        values[secret] = stand_in
        self._on_add(secret)
        for form, replacement in forms.items():
            self._add_form(form, replacement, stand_in)
        for wider in self._wider.values():
            wider.add(secret, stand_in)

    def _forms_of(self, secret: str, stand_in: str) -> dict[bytes, bytes]:
        forms = echoes(secret, stand_in)
        encoded = {
            form.decode(errors="replace").encode(charset, "replace"): replacement.decode().encode(charset)
            for charset in self._charsets
            for form, replacement in forms.items()
        }
        return encoded | forms

    def _forget(self, secret: str, stand_in: str) -> None:
        """Unless another cookie has the same value."""
        if not any(secret in values for values in self._values.values()):
            for form in self._forms_of(secret, stand_in):
                if self._forms.get(form[:ANCHOR], {}).pop(form, None) is not None:
                    self._budget.give_back(size_of(form))

    def _add_form(self, form: bytes, replacement: bytes, stand_in: str) -> None:
        for line in form.splitlines():
            if len(line) >= ANCHOR:
                if line[:ANCHOR] not in self._forms:
                    self._new_anchors.append(line[:ANCHOR])
                self._forms.setdefault(line[:ANCHOR], {}).setdefault(line, (replacement, stand_in))
                self.reach = max(self.reach, 1 << len(line).bit_length())
                if line.translate(None, self._alphabet):
                    self._alphabet = _LINE_ALPHABET

    def in_charsets(self, charsets: tuple[str, ...]) -> "Watchlist":
        """A list that also has each form as these charsets write it."""
        if not charsets or (self._alphabet is _TOKEN_ALPHABET and all(map(_extends_ascii, charsets))):
            return self
        if charsets not in self._wider:
            wider = Watchlist(budget=self._budget, charsets=charsets)
            for values in self._values.values():
                for secret, stand_in in values.items():
                    wider.add(secret, stand_in)
            self._wider[charsets] = wider
        return self._wider[charsets]

    def scrub(self, data: bytes, on_hit: OnHit = _ignore) -> bytes:
        return Scrubber(self, on_hit).feed(data, last=True) if self else data

    def scrub_text(self, text: str) -> str:
        return self.scrub(text.encode("utf-8", "surrogatepass")).decode("utf-8", "surrogatepass")

    def settled(self, data: bytes) -> int:
        """The offset before which no form can begin that runs past the end of the data."""
        tail = max(0, len(data) - self.reach)
        return tail + len(data[tail:].rstrip(self._alphabet))

    def starts(self, data: bytes) -> list[int]:
        """Every offset at which a form could begin, in order."""
        self._index_new_anchors()
        starts: set[int] = set()
        for searcher in self._searchers:
            for _, start, end in searcher.find_matches_as_indexes(data):
                # The search skips an anchor that overlaps the one before.
                starts.update(range(start, end))
        return sorted(starts)

    def may_go_on(self, data: bytes, start: int) -> bool:
        """Whether the offset has a form's anchor, but no whole form."""
        return bool(self._forms.get(data[start : start + ANCHOR])) and not self.match(data, start)

    def match(self, data: bytes, start: int) -> tuple[int, bytes, str] | None:
        """The length of the longest form at the offset, its replacement, and the secret's stand-in."""
        forms = self._forms.get(data[start : start + ANCHOR], {})
        found = max((form for form in forms if data.startswith(form, start)), key=len, default=None)
        return None if found is None else (len(found), *forms[found])

    def _index_new_anchors(self) -> None:
        new, self._new_anchors = self._new_anchors, []
        if not new:
            return
        groups = list(batched((*self._open_group, *new), _GROUP))
        full = self._searchers[:-1] if self._open_group else self._searchers
        if len(full) + len(groups) > _MAX_GROUPS:
            self._forms = {anchor: forms for anchor, forms in self._forms.items() if forms}
            self._searchers, self._open_group = [_searcher(tuple(self._forms))], ()
        else:
            self._searchers, self._open_group = [*full, *map(_searcher, groups)], groups[-1]


def _searcher(anchors: tuple[bytes, ...]) -> BytesAhoCorasick:
    table = Implementation.DFA if _GROUP < len(anchors) <= _MAX_IN_TABLE else None
    return BytesAhoCorasick(anchors, matchkind=MatchKind.LeftmostFirst, implementation=table)


def _extends_ascii(charset: str) -> bool:
    return _TOKEN_ALPHABET.decode().encode(charset, "replace") == _TOKEN_ALPHABET


class Scrubber:
    """With `keep_length`, each replacement is cut or padded to the length of what it replaces."""

    def __init__(self, watchlist: Watchlist, on_hit: OnHit = _ignore, *, keep_length: bool = False) -> None:
        self._watchlist = watchlist
        self._on_hit = on_hit
        self._keep_length = keep_length
        self._held = b""
        self._passed = 0  # How many of the held bytes have been passed on or replaced already.

    @property
    def holds_back(self) -> bool:
        return len(self._held) > self._passed

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        data = self._held + chunk
        settled = len(data) if last else self._watchlist.settled(data)
        return self._release(data, self._watchlist.starts(data), settled, settled)

    def pause(self, *, is_delimited: bool = False) -> bytes:
        """The site has gone quiet, so what is held probably ends a message that a page waits for.

        It is passed on, and also kept, so that the rest of a secret that it begins is still found. If the format
        `is_delimited`, the end of an unfinished word stays back: it could be the start of a secret.
        """
        data, watchlist = self._held, self._watchlist
        starts, settled = watchlist.starts(data), watchlist.settled(data)
        end = max(len(data) - ANCHOR + 1, len(data.rstrip(_TOKEN_ALPHABET))) if is_delimited else len(data)
        cut = next((at for at in starts if at >= settled and watchlist.may_go_on(data, at)), end)
        return self._release(data, starts, settled, max(settled, cut))

    def _release(self, data: bytes, starts: list[int], settled: int, cut: int) -> bytes:
        """Pass on the data up to `cut`, and keep it from `settled`."""
        done, output = self._passed, []
        for start in starts:
            # Forms that overlap are all replaced. Else a value of the job's choosing could uncover a secret's end.
            if start < cut and (match := self._watchlist.match(data, start)) and start + match[0] > done:
                length, replacement, stand_in = match
                self._on_hit(stand_in)
                if self._keep_length:
                    replacement = fitted(replacement, length)
                output += [data[done:start], replacement[max(0, done - start) :]]
                done = start + length
        self._held, self._passed = data[settled:], max(done, cut) - settled
        return b"".join([*output, data[done:cut]])
