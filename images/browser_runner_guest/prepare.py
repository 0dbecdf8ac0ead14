"""The last step of the image's build: fit Playwright and Chromium to the sandbox, and fill their caches."""

import compileall
import json
import os
from pathlib import Path

from browser_runner_guest import boot, chromium
from browser_runner_guest.playwright_patches.install import install
from browser_runner_guest.protocol import layout


def move_locales() -> None:
    """Let a sandbox add to Chromium's languages: see `boot.start_chromium`."""
    folder = Path(chromium.BINARY).with_name("locales")
    (folder / "en-US.pak").replace(chromium.MESSAGES)
    folder.rmdir()
    folder.symlink_to(chromium.LOCALES)
    boot.add_locale("en-US")


def warm_up() -> None:
    """Use the driver as a job would, so that its code cache holds the functions that jobs reach."""
    from playwright.sync_api import sync_playwright

    os.environ["SANDBOX_WRITE_CODE_CACHE"] = "1"
    with sync_playwright() as playwright:
        Path(layout.DEVICES).write_text(json.dumps(playwright.devices))
        port = f"--remote-debugging-port={layout.CDP_PORT}"
        launched = playwright.chromium.launch_persistent_context("", args=[port])
        page = playwright.chromium.connect_over_cdp(layout.CDP_URL).contexts[0].pages[0]
        page.route("**", lambda route: route.fulfill(content_type="text/html", body="<input><a href=/a>a</a>"))
        page.goto("http://localhost/")
        page.fill("input", page.title())
        page.get_by_role("link").click()
        page.locator("a").all_inner_texts()
        page.evaluate("1")
        page.screenshot()
        launched.close()


if __name__ == "__main__":
    install()
    compileall.compile_dir(Path(__file__).parent, quiet=1)
    move_locales()
    warm_up()
