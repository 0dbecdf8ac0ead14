"""A request copied from a browser's network panel: a Cookie header, all its headers, or a command that repeats it.

A command is only read, never run. A request does not carry its cookies' attributes, so each cookie gets the
narrowest reading: it is for the request's host alone, and not known to be readable by scripts.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from browser_runner.sessions.importers.contents import Contents, Entry
from browser_runner.sessions.importers.fields import host_and_port
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.cookies.cookie import Cookie

_CURL = re.compile(r"(?:[$>] )?curl(?:\.exe)?\s", re.IGNORECASE)
_POWERSHELL = re.compile(r"\$session\b|Invoke-(WebRequest|RestMethod)\s", re.IGNORECASE)
_FETCH = re.compile(r'(?:await )?fetch\(("[^"]*+"),\s*+')
_COOKIE_HEADER = re.compile(r"^cookie(?::[ \t]*+\n?|\t|\n)", re.IGNORECASE | re.MULTILINE)
_COOKIE_PAIRS = re.compile(r"""["']?[^\s=;]++=[^\t]*+""")
_HEADER_LINE = re.compile(r"^(:?[\w-]++)(?::[ \t]*+\n?|\t|\n)(.*+)", re.MULTILINE)
_ATTRIBUTE = re.compile(r";\s*+(path=/|httponly\b|samesite=|max-age=)", re.IGNORECASE)
_CREDENTIAL_HEADER = re.compile(r"(?!.*[cx]srf).*(authorization|token|api-?key)", re.IGNORECASE)

_SHELL_PIECE = re.compile(
    r"""(?P<space>\s++|[\\`]\n)|\$'(?P<ansi>(?:[^'\\]++|\\.)*+)'|'(?P<single>[^']*+)'"""
    r"""|"(?P<double>(?:[^"\\]++|\\.|"")*+)"|\\(?P<escaped>.)|(?P<bare>[^\s'"\\$]++|\$)|(?P<open>.)""",
    re.DOTALL,
)
_OPTIONS = {"-b": "cookie", "--cookie": "cookie", "-A": "user-agent", "--user-agent": "user-agent"}
_OPTIONS |= {"-u": "authorization", "--user": "authorization", "--oauth2-bearer": "authorization"}
_TAKES_ANOTHER_URL = ("-e", "--referer", "-x", "--proxy", "-d", "--data")
_STRING = r'"((?:[^"`]++|`.)*+)"'  # PowerShell's.
_CUT = "a quote in the command is never closed.\nCopy the request again, and do not edit or cut it."


@dataclass(slots=True)
class _Request:
    """`url` is None for a bare header. Header names are in lower case."""

    url: str | None = None
    headers: list[tuple[str, str]] = field(default_factory=list)


def parse_copied_request(text: str, sites: Sequence[Site]) -> Contents | None:
    """Read the cookies and User-Agent of copied requests. Returns None if the text is something else."""
    contents = Contents()
    if _CURL.match(text):
        requests = list(_curl_requests(text))
    elif _POWERSHELL.match(text):
        requests = [_powershell_request(text, contents)]
    elif call := _FETCH.match(text):
        requests = [_fetch_request(call, text)]
    elif _COOKIE_HEADER.search(text):
        requests = [_header_block(text)]
    elif _COOKIE_PAIRS.fullmatch(text):
        requests = [_Request(headers=[("cookie", _unquoted(text))])]
    else:
        return None
    for request in requests:
        _add_request(contents, request, sites)
    if not contents.entries:
        raise ValueError(
            "the copied request has no Cookie header.\nCopy a request that the browser sent while signed in. For a "
            "token in Authorization, use `runner session login`, or give a run the token with --secret."
        )
    return contents


def _add_request(contents: Contents, request: _Request, sites: Sequence[Site]) -> None:
    for name, value in request.headers:
        if name == "cookie":
            _add_cookies(contents, value, request.url, sites)
        elif name == "user-agent" and value.isascii() and value.isprintable():
            contents.user_agent = value
        elif _CREDENTIAL_HEADER.match(name):
            why = "the page builds it from its storage, which `runner session login` keeps"
            contents.drop(f"header {name}", why)


def _add_cookies(contents: Contents, header: str, url: str | None, sites: Sequence[Site]) -> None:
    if _ATTRIBUTE.search(header):
        raise ValueError("this is a Set-Cookie header.\nCopy the Cookie header of a request that follows it.")
    if "…" in header:
        raise ValueError("the Cookie header was shortened with … for display.\nCopy its raw value, or copy as cURL.")
    if url:
        origin, _ = parse_url(url)
        host, host_only, secure = origin.host, True, origin.scheme == "https"
    elif len({site.host for site in sites}) == 1:
        host, host_only, secure = sites[0].host, not any(site.subdomains for site in sites), False
    else:
        raise ValueError(
            "a Cookie header does not say which site it is for, and several are named.\n"
            "Import it with one --site, or copy the request as cURL."
        )
    for pair in filter(None, map(str.strip, re.split("[;\n]", header))):
        name, has_name, value = pair.partition("=")
        if not has_name:
            raise ValueError("a part of the Cookie header is not NAME=VALUE.\nCopy it again, as one line.")
        contents.add(Entry(Cookie(name.strip(), value.strip(), host, host_only=host_only, secure=secure)))


def _unquoted(text: str) -> str:
    """A browser's console shows `document.cookie` in quotes."""
    return text[1:-1] if text[0] == text[-1] and text[0] in "\"'" else text


def _header_block(text: str) -> _Request:
    """Headers as `Name: value` lines, or as DevTools shows them, with each value on the line below its name."""
    headers = [(name.lower(), value.strip()) for name, value in _HEADER_LINE.findall(text)]
    if len(headers) == 1:
        return _Request(headers=[("cookie", _COOKIE_HEADER.split(text, maxsplit=1)[1])])
    host = next((value for name, value in headers if name in ("host", ":authority")), None)
    return _Request(host and f"http://{host}/", headers)


def _curl_requests(text: str) -> Iterator[_Request]:
    """One for each command: "Copy all as cURL" gives several."""
    if re.match('[^\'"]*+"', text):  # Browsers write double quotes only for Windows, whose shells have other escapes.
        if re.search(r'\^["\n]', text):
            text = re.sub(r"\^(?:\n|(.))", r"\1", text)
        elif " `\n" in text:
            text = re.sub('`([`"$])', r"\\\1", text)
    request = _Request()
    for before, word in pairwise(_shell_words(text)):
        option, _, attached = word.partition("=")
        if option in ("--header", "--url", *_OPTIONS) and attached:
            before, word = option, attached
        if before in ("-H", "--header"):
            name, _, value = word.partition(":")
            request.headers.append((name.strip().lower(), value.strip()))
        elif before in _OPTIONS:
            request.headers.append((_OPTIONS[before], word))
        elif re.match("(http|ws)s?://", word) and not before.startswith(_TAKES_ANOTHER_URL):
            request.url = request.url or word
        elif word in ("curl", "curl.exe") and request.url:
            yield request
            request = _Request()
    yield request


def _shell_words(text: str) -> Iterator[str]:
    """Split a command into words. `shlex` does not know $'...', which browsers write for any value with a "!"."""
    word: list[str] = []
    for piece in _SHELL_PIECE.finditer(text + " "):
        match piece.lastgroup:
            case "open":
                raise ValueError(_CUT)
            case "space":
                yield from ["".join(word)] if word else []
                word = []
            case "ansi":
                word.append(piece["ansi"].encode("latin-1", "backslashreplace").decode("unicode_escape", "replace"))
            case "double":
                word.append(re.sub(r'\\([\\`"$])|"(")', r"\1\2", piece["double"]))
            case kind:
                word.append(piece[kind or 0])


def _powershell_request(text: str, contents: Contents) -> _Request:
    """Its cookies name their domains, so they go straight into `contents`."""

    def plain(string: str) -> str:
        return re.sub(r"`(.)|\$\(\[char\]([0-9]{1,5})\)", lambda found: found[1] or chr(int(found[2])), string)

    url = re.search(rf"-Uri\s++{_STRING}", text)
    if not url:
        raise ValueError("the PowerShell command has no -Uri.\nCopy the request again, and do not edit or cut it.")
    request = _Request(plain(url[1]))
    is_https = plain(url[1]).startswith("https:")
    for strings in re.findall(r"System\.Net\.Cookie\(" + r",\s*+".join([_STRING] * 4), text):
        name, value, path, domain = map(plain, strings)
        if host := host_and_port(domain)[0]:
            contents.add(Entry(Cookie(name, value, host, path, host_only=not domain.startswith("."), secure=is_https)))
        else:
            contents.drop(f"cookie {name}", "its domain is not a host name")
    request.headers += [("user-agent", plain(each)) for each in re.findall(rf"UserAgent[ =]++{_STRING}", text)]
    headers = re.findall(rf'"([\w-]++)" ?= ?{_STRING}', text)
    request.headers += [(name.lower(), plain(value)) for name, value in headers]
    return request


def _fetch_request(call: re.Match[str], text: str) -> _Request:
    try:
        options, _ = json.JSONDecoder().raw_decode(text, call.end())
        return _Request(call[1][1:-1], [(name.lower(), str(value)) for name, value in options["headers"].items()])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError("this fetch() call cannot be read.\nCopy the request as cURL instead.") from None
