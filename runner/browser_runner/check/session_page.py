"""The job of `runner session check`: open one page, touch nothing, and say what happened. It runs in the sandbox."""

import sys
import time
from contextlib import suppress
from typing import Any

from playwright.sync_api import Error, Page, Request

_QUIET = 1.0
_LONGEST = 12.0

# A stand-in cannot be hashed, used as a key or verified, so the page's use of Web Crypto is followed.
_WATCH_CRYPTO = """
for (const name of ["digest", "sign", "importKey", "encrypt", "decrypt", "verify"]) {
    const original = globalThis.SubtleCrypto?.prototype[name];
    if (original) SubtleCrypto.prototype[name] = function (...given) {
        const data = given.filter(each => each instanceof ArrayBuffer || ArrayBuffer.isView(each));
        const text = data.map(each => new TextDecoder().decode(each).slice(0, 20000)).join(" ");
        const result = original.apply(this, given);
        result.then(value => value === false, () => true).then(failed => reportCrypto(name, text, failed));
        return result;
    };
}
"""
_LOOK = """() => {
    const seen = {visibilityProperty: true};
    const shown = selector => [...document.querySelectorAll(selector)].filter(each => each.checkVisibility(seen));
    return {
        has_form: shown("input[type=password]").length == 1 && !shown("input[autocomplete=new-password]").length,
        is_blank: !document.body?.innerText.trim() && !shown("img, svg, canvas, iframe, input").length,
        links: [...new Set([...document.links].map(link => link.href))].slice(0, 500),
    };
}"""


def run(page: Page) -> dict[str, Any]:
    seen: dict[str, Any] = {"errors": [], "crypto": []}
    waiting: set[Request] = set()
    last_change = time.monotonic()

    def note(request: Request, *, is_waiting: bool) -> None:
        nonlocal last_change
        last_change = time.monotonic()
        (waiting.add if is_waiting and request.resource_type != "eventsource" else waiting.discard)(request)

    page.on("request", lambda request: note(request, is_waiting=True))
    page.on("requestfinished", lambda request: note(request, is_waiting=False))
    page.on("requestfailed", lambda request: note(request, is_waiting=False))
    page.on("pageerror", lambda error: seen["errors"].append(error.message[:200]))
    page.expose_function("reportCrypto", lambda *call: seen["crypto"].append(call))
    page.add_init_script(_WATCH_CRYPTO)
    with suppress(Error):  # The gate knows better why a page did not come.
        page.goto(sys.argv[1], wait_until="commit")
    end = time.monotonic() + _LONGEST
    while (now := time.monotonic()) < end and (waiting or now - last_change < _QUIET):
        page.wait_for_timeout(50)
    for _ in range(20):
        with suppress(Error):  # The page is being left.
            return {
                "url": page.url,
                "errors": seen["errors"][:5],
                "crypto": seen["crypto"][:200],
                **page.evaluate(_LOOK),
            }
        page.wait_for_timeout(100)
    raise SystemExit("The page never stops reloading.")
