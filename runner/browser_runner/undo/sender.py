"""A job, for the sandbox: send the requests in its one argument, in order. The host judges the answers."""

import base64
import json
import os
import sys
from urllib.parse import unquote

from playwright.sync_api import Page


def run(page: Page) -> None:
    for request in json.loads(sys.argv[1]):
        headers = request["headers"]
        if csrf := request["csrf"]:
            for cookie in page.context.cookies(request["url"]):
                if cookie["name"] == csrf["cookie"]:
                    # Where a cookie is escaped, as Laravel's is, the header is not.
                    headers[csrf["header"]] = unquote(cookie["value"])
        if key := request["key"]:
            headers[key["header"]] = _credential(key["scheme"], os.environ[key["variable"]])
        body = request["body"].encode() or None
        page.request.fetch(
            request["url"], method=request["method"], headers=headers, data=body, max_redirects=0, timeout=0
        )


def _credential(scheme: str, stand_in: str) -> str:
    if scheme.lower() == "basic":
        stand_in = base64.b64encode((stand_in if ":" in stand_in else f"{stand_in}:").encode()).decode()
    return f"{scheme} {stand_in}".strip()
