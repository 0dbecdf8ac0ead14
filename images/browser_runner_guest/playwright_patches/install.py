"""Patch the image's Playwright, as it is built. Each patch first checks that its target is still there."""

import compileall
import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

from browser_runner_guest.protocol import layout

HERE = Path(__file__).parent
PLAYWRIGHT = Path(sysconfig.get_path("purelib"), "playwright")
LIBRARY = PLAYWRIGHT / "driver/package/lib"

# Pieces of the driver, and what is added after each so that it uses `describeSignedInBrowser` of driver.js.
_ADDITIONS = {
    "maxPageAttachTime: options.maxPageAttachTime\n          };\n"
    "          validateBrowserContextOptions(persistent, browserOptions);": (
        "globalThis.describeSignedInBrowser?.(persistent, transport.wsEndpoint);"
    ),
    "userAgent: this._context._options.userAgent ||": (
        " this._context._browser.options.persistent?.requestUserAgent?.() ||"
    ),
    # A popup may have a window of another size.
    "mainFrame,\n          viewportSize: page.emulatedSize()?.viewport": (
        " ?? (page.opener() ? undefined : page.browserContext._options.windowSize)"
    ),
}

# By file, the code that the modules beside this one replace, wrap or read.
TARGETS = {
    "_impl/waiter.py": ["def wait_for_timeout("],
    "_impl/transport.py": ["asyncio.create_subprocess_exec(", ".communicate()"],
    "_impl/browser.py": ["async def close(", "run_before_create_browser_context(options)"],
    "_impl/browser_context.py": ["self._browser", "run_before_close_browser_context(self)"],
    "_impl/channel_owner.py": ["self._connection", "self._initializer"],
    "_impl/client_instrumentation.py": ["class ClientInstrumentation", "def run_after_create_browser_context("],
    "_impl/download.py": ["self._artifact = ", "async def cancel(", "async def delete("],
    "_impl/_errors.py": ["Error"],
    "_impl/_sync_base.py": ["def _sync("],
    "_impl/video.py": ['_artifact._initializer["absolutePath"]'],
    "sync_api/_context_manager.py": ["def __exit__(", "self._dispatcher_fiber", "self._playwright", "self._client"],
    "async_api/_context_manager.py": ["async def __aexit__(", "self._client"],
    "driver/package/cli.js": [],
    "driver/package/lib/bootstrap.js": [],
    "driver/package/lib/coreBundle.js": [
        "async _collectDB(dbInfo)",
        "async restore(originState, clearExisting)",
        "runBeforeCreateBrowserContext(options)",
        "runAfterCreateBrowserContext(",
        "runBeforeCloseBrowserContext(this)",
        "this._instrumentation = ",
        "this._artifact = ",
        "absolutePath",
        *_ADDITIONS,
        # For the runner's mcp/playwright_server.js.
        "async callOnSelector(",
        ".ariaSnapshotJSON(",
    ],
}

_CONTEXT_HOOK = f"""
import os
if "{layout.SCRIPT_VARIABLE}" in os.environ:
    from browser_runner_guest.playwright_patches import contexts
    contexts.follow_script(PlaywrightContextManager)
"""
_STORAGE_SCRIPT = """
globalThis.script = (() => { const module = {}; %s; return new (module.exports.StorageScript())("chromium"); })();
globalThis.readDatabase = async (database, limit) => {
    const text = JSON.stringify(await script._collectDB(database));
    return text.length > limit ? null : text;
};
undefined
"""


class TargetMoved(Exception):
    """This Playwright lacks something that a patch relies on."""


def check_targets(playwright: Path) -> None:
    for name, targets in TARGETS.items():
        if not (playwright / name).is_file():
            raise TargetMoved(f"playwright/{name} is gone")
        source = (playwright / name).read_text(encoding="utf-8")
        for target in targets:
            if target not in source:
                raise TargetMoved(f"playwright/{name} no longer has `{target}`")


def install() -> None:
    check_targets(PLAYWRIGHT)
    Path(layout.DRIVER).symlink_to(PLAYWRIGHT / "driver")
    # Node looks here from any folder.
    Path("/node_modules").mkdir()
    for name in ("playwright", "playwright-core"):
        Path("/node_modules", name).symlink_to(LIBRARY.parent)
    _append(LIBRARY / "bootstrap.js", f'require("{HERE}/driver.js");')
    _append(PLAYWRIGHT / "_impl/waiter.py", f"from {__package__}.timers import wait_for_timeout")
    for form in ("sync_api", "async_api"):
        _append(PLAYWRIGHT / form / "_context_manager.py", _CONTEXT_HOOK)
    _extract_storage_script()
    _add_to_driver()
    _tune_bundles()
    _install_browser()


def _append(path: Path, line: str) -> None:
    path.write_text(f"{path.read_text()}\n{line}\n")
    compileall.compile_file(path, force=True, quiet=1)


def _extract_storage_script() -> None:
    """storage.py runs it one database at a time, which Playwright's API cannot."""
    literal = re.search(r"= ('.*var StorageScript = class.*');$", (LIBRARY / "coreBundle.js").read_text(), re.MULTILINE)
    if not literal:
        raise TargetMoved("coreBundle.js no longer has the source of StorageScript")
    Path(layout.STORAGE_SCRIPT).write_text(_STORAGE_SCRIPT % _node(f"process.stdout.write({literal[1]})"))


def _add_to_driver() -> None:
    path = LIBRARY / "coreBundle.js"
    source = path.read_text()
    for target, addition in _ADDITIONS.items():
        source = source.replace(target, target + addition)
    path.write_text(source)


def _tune_bundles() -> None:
    """Both changes are only for speed."""
    replaced = 0
    for path in LIBRARY.glob("*Bundle.js"):
        # For a few characters past ASCII, V8 would keep each copy of a bundle at two bytes a character.
        source = re.sub(r"[^\0-\x7f]", lambda found: json.dumps(found[0])[1:-1], path.read_text())
        # The browser is on loopback, and each compressed message of its would be unpacked in another thread.
        source, count = re.subn(r"(?<=perMessageDeflate: )perMessageDeflate\d*", "false", source)
        path.write_text(source)
        replaced += count
    if not replaced:
        raise TargetMoved("no bundle sets perMessageDeflate")


def _install_browser() -> None:
    """Put the wrapper wherever launch() looks: headless or not, and for the channel "chrome"."""
    script = f"""
        const {{ registry }} = require("{LIBRARY}/coreBundle").registry;
        for (const name of ["chromium", "chromium-headless-shell"])
            console.log(registry.findExecutable(name).executablePath());
    """
    for path in map(Path, [*_node(script).split(), "/opt/google/chrome/chrome"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(HERE.parent / "chromium.sh", path)
        path.chmod(0o755)
    for folder in Path(os.environ["PLAYWRIGHT_BROWSERS_PATH"]).iterdir():
        (folder / "DEPENDENCIES_VALIDATED").touch()


def _node(script: str) -> str:
    return subprocess.check_output([layout.NODE], input=script, text=True)
