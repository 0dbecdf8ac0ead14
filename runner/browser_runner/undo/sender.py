"""A job, for the sandbox: send the requests in its first argument, in order. The host judges the answers.

The second argument stands in those requests for an anti-CSRF token.
"""

import base64
import json
import os
import re
import sys
from typing import Any
from urllib.parse import quote, unquote

from playwright.sync_api import Page

# A parsed document runs no script and loads nothing.
_FIND_IN_HTML = """([html, name]) => {
    const named = [...new DOMParser().parseFromString(html, "text/html").getElementsByName(name)];
    return named.map(element => element.value || element.content).find(Boolean);
}"""


def run(page: Page) -> None:
    last_page = b""
    for request in json.loads(sys.argv[1]):
        url, headers, body = request["url"], request["headers"], request["body"]
        if csrf := request["csrf"]:
            token = _cookie(page, url, csrf["cookie"]) if "cookie" in csrf else _in_page(page, last_page, csrf)
            if "header" in csrf and token:
                headers[csrf["header"]] = token
            url = url.replace(sys.argv[2], quote(token, safe=""))
            body = body.replace(
                sys.argv[2], token if "json" in headers.get("content-type", "") else quote(token, safe="")
            )
        if key := request["key"]:
            headers[key["header"]] = _credential(key["scheme"], os.environ[key["variable"]])
        response = page.request.fetch(
            url, method=request["method"], headers=headers, data=body.encode() or None, max_redirects=0, timeout=0
        )
        last_page = response.body() if request["method"] == "GET" else b""


def _cookie(page: Page, url: str, name: str) -> str:
    # Where a cookie is escaped, as Laravel's is, the header is not.
    return next((unquote(cookie["value"]) for cookie in page.context.cookies(url) if cookie["name"] == name), "")


def _in_page(page: Page, content: bytes, csrf: dict[str, Any]) -> str:
    """The token in an `<input>` or a `<meta>` of that name, or under that key in a script or in JSON."""
    text, name = content.decode(errors="replace"), csrf["name"]
    in_script = re.search(rf"""\b{re.escape(name)}["']?\s*[:=]\s*["']([^"'\s]+)["']""", text)
    token = page.evaluate(_FIND_IN_HTML, [text, name]) or (in_script and in_script[1].replace("\\/", "/"))
    if not token:
        sys.exit(f'{csrf["page"]} has no token named "{name}". The login may have ended, or the page may redirect.')
    return str(token)


def _credential(scheme: str, stand_in: str) -> str:
    if scheme.lower() == "basic":
        stand_in = base64.b64encode((stand_in if ":" in stand_in else f"{stand_in}:").encode()).decode()
    return f"{scheme} {stand_in}".strip()
