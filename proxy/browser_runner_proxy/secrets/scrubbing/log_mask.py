"""Take a run's own secrets and stand-ins out of text that is to be logged, whatever they look like."""

from urllib.parse import quote, unquote

_START = 8


class LogMask:
    def __init__(self) -> None:
        self._by_start: dict[str, set[str]] = {}

    def add(self, value: str) -> None:
        for form in {value, unquote(value).strip('"')}:
            if len(form) >= _START:
                self._by_start.setdefault(form[:_START], set()).add(form)

    def conceal(self, text: str, mask: str) -> str:
        if not self._by_start:
            return text
        text = self._replaced(text, mask)
        if (plain := unquote(text)) != text and (hidden := self._replaced(plain, mask)) != plain:
            return quote(hidden, safe=f"/:{mask}", errors="replace")
        return text

    def _replaced(self, text: str, mask: str) -> str:
        starts = {text[at : at + _START] for at in range(len(text) - _START + 1)} & self._by_start.keys()
        for form in sorted((form for start in starts for form in self._by_start[start]), key=len, reverse=True):
            text = text.replace(form, mask)
        return text
