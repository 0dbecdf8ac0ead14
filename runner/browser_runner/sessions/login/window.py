"""A visible browser on this machine, in which a person signs in. No agent ever touches it."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from playwright.async_api import Browser, Error, Page, Playwright, async_playwright

from browser_runner.errors import InputError, RunnerError, SignInNeeded
from browser_runner.sessions.browsers import any_browser, has_screen, named_browser
from browser_runner.sessions.importers.select import check_sites
from browser_runner.sessions.login.enter_key import enter_key
from browser_runner.sessions.login.watch import SignInWatcher
from browser_runner.sessions.report import AtForm, LoginReport, listed
from browser_runner.terminal import say
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.transport.streams import first_of

_OTHER_WAY = "Or sign in with --sandbox, or on another machine and then use `runner session import`."


async def sign_in(
    url: str, sites: Sequence[Site], browser: str | None = None, *, chromium_sandbox: bool = True
) -> tuple[Login, LoginReport]:
    """Open `url`, wait until the person presses Enter or closes the window, and keep what belongs to `sites`."""
    check_sites(sites)
    program = (named_browser(browser) if browser else any_browser()).installed_program()
    if not has_screen():
        raise InputError("--browser needs a screen, and DISPLAY is not set. Leave it out, to use the live view.")
    # Playwright's driver removes the profile when it ends, which it does even if this process is killed.
    async with async_playwright() as playwright, await _launch(playwright, program, chromium_sandbox) as window:
        try:
            # This context is off the record: its cookies and storage never reach the profile's folder.
            context = await window.new_context(no_viewport=True, accept_downloads=False)
            watch = SignInWatcher(context, url, sites)
            page = await context.new_page()
            say(f"Sign in to {listed(list(map(str, sites)))} in the browser. No other site's login is kept.")
            say(
                "Then open the pages that the agent will need, and change nothing, so that runs can learn to read them."
            )
            say("When you are done, press Enter here or close the window.")
            await _open(page, url)
            at_form = await _until_done(watch)
            login, report = await watch.result()
            return login, replace(report, ended_at_form=at_form)
        except Error as error:
            # A browser that is quitting stays connected for a moment.
            if not window.is_connected() or re.search("Failed to open a new tab|has been closed", error.message):
                raise SignInNeeded(
                    "The browser quit before the login could be read, so nothing was stored.\n"
                    "Try again, and end by pressing Enter or closing the window."
                ) from None
            raise RunnerError(f"Could not read the login from the browser: {error.message.splitlines()[0]}") from None


async def _launch(playwright: Playwright, program: str, sandbox: bool) -> Browser:
    if sandbox and os.geteuid() == 0:
        say("Warning: for root, the browser starts only without its own sandbox.")
        sandbox = False
    try:
        return await playwright.chromium.launch(
            executable_path=program,
            headless=False,
            chromium_sandbox=sandbox,
            # A person drives this browser, and identity providers turn away one that says it is automated.
            args=["--disable-blink-features=AutomationControlled"],
            handle_sigint=False,
        )
    except Error as error:
        if re.search("No usable sandbox|sandboxing failed|namespace", error.message):
            fix = "This system forbids its sandbox: RUNNER_CHROMIUM_SANDBOX=false turns that off."
        else:
            fix = "Check that it opens on this screen, or name another with --browser."
        raise RunnerError(f"{program} did not start. {fix}\n{_OTHER_WAY}") from None


async def _open(page: Page, url: str) -> None:
    try:
        await page.goto(url, wait_until="commit", timeout=0)
    except Error as error:
        failure = re.search(r"net::(ERR_\w+)", error.message)
        # The browser itself asks the person about a certificate, or for an HTTP password.
        if failure and not re.search("CERT|AUTH|ABORTED", failure[1]):
            raise InputError(f"The browser could not open the address: {failure[1]}. Check it and try again.") from None


async def _until_done(watch: SignInWatcher) -> AtForm:
    """Returns whether it ended at the form. A second Enter is the person's word that it did not."""
    with enter_key() as pressed:
        await first_of(watch.closed.wait(), pressed.wait())
        at_form = await watch.at_form()
        if at_form == "yes" and not watch.closed.is_set():
            pressed.clear()
            say("The page still asks for a password. Finish signing in, then press Enter again.")
            await first_of(watch.closed.wait(), pressed.wait())
            at_form = await watch.at_form() if watch.closed.is_set() else "no"
    if at_form != "no" and watch.closed.is_set() and not watch.has_moved:
        raise SignInNeeded("The window was closed before signing in, so nothing was stored.")
    return at_form
