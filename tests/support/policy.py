"""Requests and policies as values, for tests that need no socket."""

import json as json_module
from pathlib import Path
from urllib.parse import urlencode

import pytest

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.schema import policy_from_table
from browser_runner_proxy.policy.sites import parse_url

SITE = "app.example.com"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data; boundary=----Boundary7"


def public_data(name):
    """The text of a data file that is kept beside the checkout."""
    file = Path(__file__).parents[3] / "shared" / "data" / name
    if not file.exists():
        pytest.skip(f"{file} is absent")
    return file.read_text(encoding="utf-8")


def multipart(fields):
    """A value is text, or (file name, content)."""
    body = b""
    for name, value in fields:
        file = f'; filename="{value[0]}"\r\nContent-Type: text/plain' if isinstance(value, tuple) else ""
        content = value[1] if file else value
        body += f'------Boundary7\r\nContent-Disposition: form-data; name="{name}"{file}\r\n\r\n{content}\r\n'.encode()
    return body + b"------Boundary7--\r\n"


def request(line, *, form=None, json=None, parts=None, body=b"", type=None, headers=(), origin=f"https://{SITE}"):
    """`line` is "METHOD /target", which is taken as it is, as from a client that is no browser."""
    method, target = line.split(" ", 1)
    headers = list(dict(headers).items())
    if method == "WS":
        method, headers = "GET", [*headers, ("Upgrade", "websocket")]
    if form is not None:
        body, type = form if isinstance(form, str) else urlencode(form), type or FORM
    elif json is not None:
        body, type = json if isinstance(json, str) else json_module.dumps(json), type or "application/json"
    elif parts is not None:
        body, type = multipart(parts), type or MULTIPART
    headers += [("Content-Type", type)] if type else []
    body = body.encode() if isinstance(body, str) else body
    return Request.parse(HttpRequest(method, parse_url(origin)[0], target, Headers(headers), body))


def rule(match, tier="write", **keys):
    """`match` is "METHOD /path", on SITE."""
    return {"match": match.replace(" /", f" {SITE}/", 1), "tier": tier, **keys}


def policy(*rules, **keys):
    return policy_from_table({"allow": [SITE], "rule": list(rules), **keys})


def tier(under, line, **how):
    return decide(under, request(line, **how)).tier


CARELESS = policy(rule("* /**"))
