"""Keeping tokens out of logged paths, while names, numeric ids and slugs stay readable."""

import re
from functools import lru_cache
from itertools import pairwise
from urllib.parse import unquote

MASK = "{token}"

_QUERY = re.compile(r"[?#].*", re.DOTALL)
_USERINFO = re.compile(r"^(\w+://)[^/]*@")
_ORIGIN = re.compile(r"(?:\w+://)?[^/]*")
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,4}$")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_RUN = re.compile(r"[A-Za-z0-9]+")
_BASE64 = re.compile(r"[A-Za-z0-9_+/=-]{16,}")
_HEX = re.compile(r"[0-9a-f]+|[0-9A-F]+")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
# Each letter, and those that usually follow it in English words and in identifiers: half of all pairs.
_FOLLOWERS = """
    a:bcdfgiklmnprstuvwxy b:abceijloprstuy c:acehiklmorstuy d:abcdefilnoprstuy e:abcdefghiklmnopqrstuvwxy
    f:aefilorstuy g:aeghilmnorstu h:aeilmorstuy i:abcdefglmnoprstvxz j:aeosu k:aeilnosuw l:abcdefilnopstuvy
    m:abdeilmopsuy n:acdefghiklmnoprstuvy o:abcdfgiklmnoprstuvwx p:acdehiloprstuy q:lu r:abcdefgiklmnoprstuvwy
    s:acdefghiklmnoprstuwy t:abcdefhilmnoprstuvwy u:abcdefgilmnoprst v:aeio w:aehinors x:aceipt y:efilmnprst z:aeio
"""
_USUAL_PAIRS = {(entry[0], letter) for entry in _FOLLOWERS.split() for letter in entry[2:]}
_LONGEST_NUMERIC_ID = 20  # 2**64 has 20 digits.
_LONGEST_WORD = 31


def mask_path(path: str) -> str:
    """The path without its query, and with MASK for each segment that looks like a token."""
    return "/".join(map(_mask_segment, _QUERY.sub("", path).split("/")))


def mask_url(url: str) -> str:
    """The same for a URL, or a site and a path: the site stays as it is."""
    url = _USERINFO.sub(r"\1", _QUERY.sub("", url))
    origin = _ORIGIN.match(url)
    assert origin
    return origin[0] + mask_path(url[origin.end() :])


def _mask_segment(segment: str) -> str:
    segment, has_parameters, _ = segment.partition(";")  # As in ;jsessionid=...
    if len(segment) >= 12 and (len(segment) > 512 or _has_token(segment)):
        extension = _EXTENSION.search(segment)
        segment = MASK + (extension[0] if extension else "")
    return f"{segment};{MASK}" if has_parameters else segment


@lru_cache(maxsize=1024)
def _has_token(segment: str) -> bool:
    text = unquote(segment)
    return bool(
        _UUID.search(text)
        or any(map(_is_random, _RUN.findall(text)))
        or any(map(_is_random_base64, _BASE64.findall(text)))
    )


def _is_random(run: str) -> bool:
    """Judge unbroken letters and digits."""
    if run.isdigit():
        return len(run) > _LONGEST_NUMERIC_ID
    if len(run) < 12:
        return False
    if _HEX.fullmatch(run):
        return True
    pieces = _PIECE.findall(run)
    if len(pieces) >= 5 and len(run) / len(pieces) < 3.3:
        return True
    words = [piece.lower() for piece in pieces if not piece.isdigit()]
    oddities = sum(pair not in _USUAL_PAIRS for word in words for pair in pairwise(word))
    oddities += sum(len(piece) < 3 or piece.isdigit() for piece in pieces)
    return max(map(len, pieces)) > _LONGEST_WORD or (len(run) >= 16 and oddities * 6 >= len(run))


def _is_random_base64(text: str) -> bool:
    """Dashes and underscores can break a token into short runs. Its letter case still changes as no name's does."""
    words = [piece for piece in _PIECE.findall(text) if not piece.isdigit()]
    case_changes = len(re.findall(r"[a-z0-9][A-Z]|[A-Z]{2}[a-z]", text))
    return case_changes >= 2 and len(words) >= 4 and not text.isupper() and sum(map(len, words)) / len(words) < 3.3
