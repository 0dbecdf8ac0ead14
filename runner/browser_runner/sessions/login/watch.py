"""Follows a Playwright browser context while a person signs in on the desktop.

Navigations and responses arrive as events, all of them and in order. What a page shows has to be looked at, and a
closed tab cannot be. So open tabs are looked at often, and a look counts only until the next navigation or POST.
"""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress

from playwright.async_api import BrowserContext, Error, Frame, Page, Request, Response

from browser_runner.sessions.login.desktop_traffic import DesktopTraffic
from browser_runner.sessions.login.recording import LoginRecording
from browser_runner.sessions.report import AtForm, LoginReport
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login

_PASSWORD_FIELD = "input[type=password]:visible"
_SESSION_STORAGE = "JSON.stringify([location.origin, Object.entries(sessionStorage)])"
_LOOK_INTERVAL = 0.1


class SignInWatcher:
    """Make it before the first page opens.

    `closed` is set when the last tab closes. `has_moved` says whether anything was posted, or the first page left.
    """

    def __init__(self, context: BrowserContext, url: str, sites: Sequence[Site]) -> None:
        self.closed = asyncio.Event()
        self.has_moved = False
        self._context = context
        self._traffic = DesktopTraffic(context)
        self._recording = LoginRecording(url, sites, self._traffic.traffic)
        # Playwright's storageState leaves sessionStorage out, and it goes with its tab.
        self._session_storage: dict[tuple[Page, str], dict[str, str]] = {}
        self._tabs: list[Page] = []
        self._shows_form: dict[Page, bool] = {}  # Only of the tabs that were looked at since the last change.
        self._followers: list[asyncio.Task[None]] = []
        context.on("page", self._on_page)
        context.on("request", self._on_request)
        context.on("response", self._on_response)
        context.on("dialog", lambda _: None)  # It is the person's to answer. With no listener, Playwright says no.

    async def at_form(self) -> AtForm:
        """Whether every tab is at the sign-in form, or was when it closed."""
        await asyncio.gather(*map(self._look, self._tabs))
        answers = set(map(self._tab_at_form, self._tabs))
        return "no" if "no" in answers else "maybe" if "maybe" in answers else "yes"

    async def result(self) -> tuple[Login, LoginReport]:
        # Reading the storage opens pages, which are no part of the sign-in.
        self._context.remove_listener("page", self._on_page)
        self._context.remove_listener("response", self._on_response)
        await self._traffic.finish()
        blank = await self._context.new_page()
        user_agent = await blank.evaluate("navigator.userAgent")
        state = await self._context.storage_state(indexed_db=True)
        origins: dict[str, dict[str, object]] = {storage["origin"]: dict(storage) for storage in state["origins"]}
        # Where tabs of one origin differ, an open tab counts before a closed one, and the first before a pop-up.
        for tab in sorted(self._tabs, key=Page.is_closed)[::-1]:
            for (owner, origin), items in self._session_storage.items():
                if owner is tab and items:
                    origins.setdefault(origin, {"origin": origin})["sessionStorage"] = items
        urls = [tab.url for tab in self._tabs]
        return self._recording.login({**state, "origins": list(origins.values())}, user_agent, urls)

    def _tab_at_form(self, tab: Page) -> AtForm:
        shows_form = self._shows_form.get(tab)
        if shows_form is False:
            return "no"
        if self._recording.is_for_signing_in(tab.url):
            return "yes"
        # The first address may show the form and later the app. Any other password field is, say, on a settings page.
        if self._recording.is_first_address(tab.url):
            return "yes" if shows_form else "maybe"
        return "no"

    def _on_page(self, page: Page) -> None:
        self._tabs.append(page)
        self._followers.append(asyncio.create_task(self._follow(page)))
        page.on("framenavigated", self._on_navigated)
        page.on("close", self._on_close)

    def _on_navigated(self, frame: Frame) -> None:
        if frame.parent_frame is None:
            self._shows_form = {}

    def _on_close(self, _: Page) -> None:
        if all(tab.is_closed() for tab in self._tabs):
            self.closed.set()

    async def _follow(self, tab: Page) -> None:
        while not tab.is_closed():
            await self._look(tab)
            await asyncio.sleep(_LOOK_INTERVAL)

    async def _look(self, tab: Page) -> None:
        shows_form = self._shows_form  # A change replaces this, so a look that the change overtakes is lost.
        with suppress(Error):  # The tab is navigating, or has closed.
            await tab.wait_for_load_state("domcontentloaded")
            # Not `count`, which gives 0 for a page that goes away as it is asked.
            shows_form[tab] = await tab.locator(_PASSWORD_FIELD).evaluate_all("fields => fields.length > 0")
            await self._note_first_cookies()
            origin, items = json.loads(await tab.evaluate(_SESSION_STORAGE))
            self._session_storage[tab, origin] = dict(items)

    async def _note_first_cookies(self) -> None:
        """Those of a visitor: all that arrive before the first move. If that came first, the earliest that are seen."""

        def is_due() -> bool:
            return not self.has_moved or self._recording.first_cookies is None

        if self._recording.pages_shown and is_due():
            cookies = await self._context.cookies()
            if is_due():
                self._recording.first_cookies = {(cookie["name"], cookie["value"]) for cookie in cookies}

    def _on_request(self, request: Request) -> None:
        """A move counts from its start: the login's cookie can be in the jar before its response is heard of."""
        if request.method == "POST" or (self._recording.pages_shown and _is_for_a_tab(request)):
            self.has_moved = True

    def _on_response(self, response: Response) -> None:
        request = response.request
        if request.method == "POST":
            self._shows_form = {}
        if _is_for_a_tab(request):
            self._recording.page(request.method, request.url, response.status)


def _is_for_a_tab(request: Request) -> bool:
    with suppress(Error):  # A pop-up's first request comes before its frame.
        return request.is_navigation_request() and request.frame.parent_frame is None
    return False
