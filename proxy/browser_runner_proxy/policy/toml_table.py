"""Taking typed values out of a parsed policy file, with errors that name the key and show a right example."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

_TYPE_NAMES = {str: "text in quotes", int: "a whole number", bool: "true or false", dict: "a table", list: "a list"}


class PolicyError(ValueError):
    """The message starts with the key that is at fault."""


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that suggests the known word most like this one, if any is."""
    from difflib import get_close_matches

    spellings = {spelling.lower(): spelling for spelling in known}
    close = get_close_matches(word.lower()[:100], spellings, n=1, cutoff=cutoff)
    return f' Did you mean "{spellings[close[0]]}"?' if close else ""


class Table:
    """`examples` has a right value for each key that the table may have."""

    def __init__(self, values: object, prefix: str, examples: Mapping[str, str]) -> None:
        if not isinstance(values, dict):
            raise PolicyError(f"{prefix.rstrip('.') or 'the policy'}: must be a table of keys and values.")
        self._values: dict[str, Any] = values
        self._prefix = prefix
        self._examples = examples
        for key in values:
            if key not in examples:
                known = ", ".join(examples)
                raise PolicyError(f"{prefix}{key}: unknown key.{nearest(key, examples)}\nThe keys here are: {known}.")

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def raw(self, key: str) -> Any:
        return self._values.get(key)

    def error(self, key: str, cause: str, example: str | None = None) -> PolicyError:
        example = example or f"{key} = {self._examples[key]}"
        return PolicyError(f"{self._prefix}{key}: {cause}\nFor example: {example}")

    def get[T](self, key: str, kind: type[T]) -> T | None:
        value = self._values.get(key)
        if value is not None and type(value) is not kind:
            raise self.error(key, f"must be {_TYPE_NAMES[kind]}.")
        return value

    def parsed[T](self, key: str, parse: Callable[[str], T]) -> T:
        """The value of a key that must be there."""
        text = self.get(key, str)
        if text is None:
            raise self.error(key, "is missing.")
        return self._parse(key, key, text, parse)

    def each[T](self, key: str, parse: Callable[[str], T]) -> tuple[T, ...]:
        """A list of texts. One text on its own is a list of one."""
        texts = self._values.get(key)
        if isinstance(texts, str):
            return (self._parse(key, key, texts, parse),)
        if not isinstance(texts, list | None) or not all(isinstance(text, str) for text in texts or ()):
            raise self.error(key, "must be a list of texts in quotes.")
        return tuple(self._parse(key, f"{key}[{index}]", text, parse) for index, text in enumerate(texts or ()))

    def _parse[T](self, key: str, place: str, text: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(text)
        except ValueError as error:
            # A message of two lines already says what to write.
            example = "" if "\n" in str(error) else f"\nFor example: {key} = {self._examples[key]}"
            raise PolicyError(f"{self._prefix}{place}: {error}{example}") from None
