"""The last step of the image's build: fit Playwright to the sandbox, and compile all that a start would."""

import compileall
import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

from browser_runner_guest.protocol import layout

GUEST = Path(__file__).parent
PACKAGES = Path(sysconfig.get_path("purelib"))
PLAYWRIGHT = PACKAGES / "playwright"

SCRIPT_HOOK = f"""
import os
if "{layout.SCRIPT_VARIABLE}" in os.environ:
    from browser_runner_guest import script_hooks
    script_hooks.install(PlaywrightContextManager)
"""


def append(path: Path, line: str) -> None:
    path.write_text(f"{path.read_text()}\n{line}\n")
    compileall.compile_file(path, force=True, quiet=1)


def add_hooks() -> None:
    Path(layout.DRIVER).symlink_to(PLAYWRIGHT / "driver")
    append(PLAYWRIGHT / "driver/package/lib/bootstrap.js", f'require("{GUEST}/driver.js");')
    append(PLAYWRIGHT / "_impl/waiter.py", "from browser_runner_guest.hold import wait_for_timeout")
    for form in ("sync_api", "async_api"):
        append(PLAYWRIGHT / form / "_context_manager.py", SCRIPT_HOOK)


def tune_bundles() -> None:
    """Both changes are only for speed."""
    for path in (PLAYWRIGHT / "driver/package/lib").glob("*Bundle.js"):
        # For a few characters past ASCII, V8 would keep each copy of a bundle at two bytes a character.
        source = re.sub(r"[^\0-\x7f]", lambda found: json.dumps(found[0])[1:-1], path.read_text())
        # The browser is on loopback, and each compressed message of its would be unpacked in another thread.
        path.write_text(re.sub(r"(?<=perMessageDeflate: )perMessageDeflate\d*", "false", source))


def install_browser() -> None:
    """Put the wrapper wherever launch() looks: headless or not, and for the channel "chrome"."""
    script = f"""
        const {{ registry }} = require("{layout.DRIVER}/package/lib/coreBundle").registry;
        for (const name of ["chromium", "chromium-headless-shell"])
            console.log(registry.findExecutable(name).executablePath());
    """
    found = subprocess.check_output([f"{layout.DRIVER}/node", "-e", script], text=True).split()
    for path in map(Path, [*found, "/opt/google/chrome/chrome"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(GUEST / "chromium.sh", path)
        path.chmod(0o755)
    for folder in Path(os.environ["PLAYWRIGHT_BROWSERS_PATH"]).iterdir():
        (folder / "DEPENDENCIES_VALIDATED").touch()


def warm_up() -> None:
    """Use the driver as a job would, so that its code cache holds the functions that jobs reach."""
    from playwright.sync_api import sync_playwright

    os.environ["SANDBOX_WRITE_CODE_CACHE"] = "1"
    with sync_playwright() as playwright:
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
    add_hooks()
    tune_bundles()
    compileall.compile_dir(GUEST, quiet=1)
    install_browser()
    warm_up()
