"""Rows copied from the table of cookies in a browser's DevTools, with or without the row of headings."""

import csv
import re
from contextlib import suppress

from browser_runner.sessions.importers import fields
from browser_runner.sessions.importers.contents import Contents, Entry
from browser_runner_proxy.secrets.cookies.cookie import Cookie

_COLUMNS = ("name", "value", "domain", "path", "expires", "size", "httponly", "secure", "samesite")
# Safari has two of them the other way round. It is known by the unit that it writes after the size.
_SAFARI_COLUMNS = (*_COLUMNS[:6], "secure", "httponly", "samesite")
_ROW = re.compile(r"^(?!#)[^\t\n]*+\t[^\t\n]*+\t[^\t\n/]++\t/", re.MULTILINE)
_HEADINGS = re.compile(r'(?=.*\bname\b)(?=.*\bvalue\b)(?=.*\bdomain\b)("?)[a-z /-]++"?([\t,;])', re.IGNORECASE)
_ROW_WITHOUT_TABS = re.compile(r"^\S++ ++\S++ ++[\w.-]++ ++/\S*+ ++(Session|\d{4}-)", re.MULTILINE)
_ADVICE = "Copy whole rows from DevTools' table of cookies, into a file that keeps their tabs."


def parse_cookie_table(text: str) -> Contents | None:
    """Returns None if the text is something else."""
    lines = text.split("\n")
    first = _HEADINGS.match(lines[0])
    if not (first or _ROW.search(text)):
        if _ROW_WITHOUT_TABS.search(text):
            raise ValueError(f"these rows have lost their tabs, so their empty cells cannot be told apart.\n{_ADVICE}")
        return None
    contents, headings = Contents(), None
    # DevTools quotes nothing, so there a quote is part of a value. A spreadsheet that has saved the table does quote.
    is_csv = first and (first[1] or first[2] != "\t")
    rows = _csv_rows(lines, first[2]) if first and is_csv else (line.split("\t") for line in lines)
    for number, given in enumerate(rows, 1):
        if not any(cells := [cell.strip() for cell in given]):
            continue
        names = tuple(re.sub("(?<=expires).*|[^a-z]", "", cell.lower()) for cell in cells)
        if {"name", "value", "domain"} <= set(names):
            headings = names
            continue
        is_safari = len(cells) > 5 and cells[5].endswith("B")
        row = dict(zip(headings or (_SAFARI_COLUMNS if is_safari else _COLUMNS), cells, strict=False))
        try:
            contents.add(Entry(_cookie(row, cells)))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}.\n{_ADVICE}") from None
    return contents


def _csv_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=delimiter, strict=True))
    except csv.Error:
        raise ValueError(f"the table's quotes do not pair up.\n{_ADVICE}") from None


def _cookie(row: dict[str, str], cells: list[str]) -> Cookie:
    host, _ = fields.host_and_port(row.get("domain", ""))
    if not (host and row.get("path", "").startswith("/") and row.keys() >= {"name", "value"}):
        raise ValueError("it does not have a name, a value, a domain and a path")
    expires = None
    # Some tables give a date in the user's language, or an age. They list only cookies that are still good.
    with suppress(ValueError):
        expires = fields.expiry(row.get("expires"))
    # The columns after SameSite differ between versions. Only a partition's site is an address.
    at = next((at for at, cell in enumerate(cells) if at > 3 and "://" in cell), None)
    return Cookie(
        row["name"],
        row["value"],
        host,
        row["path"],
        host_only=not row["domain"].startswith("."),
        expires=expires,
        secure=bool(_ticked(row.get("secure"))),
        http_only=_ticked(row.get("httponly")),
        same_site=fields.same_site(row.get("samesite")),
        partition=cells[at].removesuffix("/").lower() if at else None,
        cross_site=bool(at and cells[at + 1 : at + 2] == ["✓"]),
    )


def _ticked(cell: str | None) -> bool | None:
    """None for a column that was not copied. Any mark is a tick, since pasting may have garbled it."""
    return None if cell is None else cell.lower() not in ("", "false")
