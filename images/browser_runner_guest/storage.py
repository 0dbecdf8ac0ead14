"""localStorage and IndexedDB of the signed-in browser, when no harness is there to reach them.

`load` takes a storageState's origins on stdin; `save` takes origin names, and prints a storageState.
Each origin is opened as a blank page that is answered here, so that nothing reaches the proxy.
"""

import json
import sys

from playwright.sync_api import sync_playwright

from browser_runner_guest.protocol import layout


def main(action: str) -> None:
    origins = json.load(sys.stdin)
    with sync_playwright() as playwright:
        context = playwright.chromium.connect_over_cdp(layout.CDP_URL, no_defaults=True).contexts[0]
        if action == "load":
            context.set_storage_state({"cookies": [], "origins": origins})
            return
        # Playwright saves only the origins that it has seen a page visit.
        page = context.new_page()
        devtools = context.new_cdp_session(page)
        devtools.send("Network.enable")
        devtools.send("Network.setBypassServiceWorker", {"bypass": True})
        page.route("**", lambda route: route.fulfill(content_type="text/html", body=""))
        for origin in origins:
            page.goto(origin)
        json.dump(context.storage_state(indexed_db=True), sys.stdout)
        page.close()


if __name__ == "__main__":
    main(sys.argv[1])
