"""The charset of a response: a secret in UTF-16 or EBCDIC is not found by its ASCII bytes."""

import codecs
import re

from browser_runner_proxy.http import Headers

_PARAMETER = re.compile(r""";\s*charset\s*=\s*["']?([^\s;,"']*)["']?""", re.I)
# For a name that Python does not know, such as "unicode", each charset that it could mean is searched. Sites also
# send names that mean nothing, such as "binary" or "utf8mb4", and browsers then read ASCII.
_GUESSES = {
    re.compile(r"16|32|ucs|unicode", re.I): ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"),
    re.compile(r"ebcdic|ibm|^(x-)?cp", re.I): ("cp037", "cp500"),
}


def without_charset_wishes(headers: Headers) -> Headers:
    """No browser asks for a charset."""
    headers = headers.without("accept-charset")
    if not any(map(_PARAMETER.search, headers.get_all("accept"))):
        return headers
    return Headers((name, _PARAMETER.sub("", value) if name.lower() == "accept" else value) for name, value in headers)


def charsets_of(headers: Headers) -> tuple[str, ...]:
    """Python's names for what the response says that it is written in, apart from UTF-8."""
    names = []
    for label in _PARAMETER.findall(headers.get("content-type") or ""):
        try:
            "a".encode(label, "replace")  # Refuses the codecs that are no charsets, too.
            name = codecs.lookup(label).name
        except (LookupError, ValueError):
            names += [name for pattern, guess in _GUESSES.items() if pattern.search(label) for name in guess]
            continue
        names += [f"{name}-le", f"{name}-be"] if name in ("utf-16", "utf-32") else [name]
    return tuple(dict.fromkeys(name for name in names if not name.startswith("utf-8")))
