"""Follows a Playwright browser context while a person signs in, wherever that browser runs."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from playwright.async_api import BrowserContext, Error, Page, Response

from browser_runner.sessions.login.journey import Journey
from browser_runner.sessions.report import Report
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login

_PASSWORD_FIELD = "input[type=password]:visible"


class Watch:
    """Make it before the first page opens. `closed` is set when the last tab closes."""

    def __init__(self, context: BrowserContext, sites: Sequence[Site]) -> None:
        self.closed = asyncio.Event()
        self._context = context
        self._journey = Journey(sites)
        self._tabs: list[Page] = []
        self._without_form: dict[Page, str | None] = {}  # Where a tab was last seen with no password field.
        self._followers: list[asyncio.Task[None]] = []
        context.on("page", self._on_page)
        context.on("response", self._on_response)

    async def shows_sign_in_form(self) -> bool:
        """Whether every tab is at the form, or was when it closed."""
        await asyncio.gather(*map(self._look, self._tabs))
        return all(
            self._without_form.get(tab) != tab.url and self._journey.is_before_sign_in(tab.url) for tab in self._tabs
        )

    async def result(self) -> tuple[Login, Report]:
        # Reading the storage opens pages, which are no part of the sign-in.
        self._context.remove_listener("page", self._on_page)
        self._context.remove_listener("response", self._on_response)
        blank = await self._context.new_page()
        user_agent = await blank.evaluate("navigator.userAgent")
        state = await self._context.storage_state(indexed_db=True)
        return self._journey.login(state, user_agent, [tab.url for tab in self._tabs])

    def _on_page(self, page: Page) -> None:
        self._tabs.append(page)
        self._followers.append(asyncio.create_task(self._follow(page)))
        page.on("close", self._on_close)

    def _on_close(self, _: Page) -> None:
        if all(tab.is_closed() for tab in self._tabs):
            self.closed.set()

    async def _follow(self, tab: Page) -> None:
        """A closed tab cannot be asked what it showed, so each is looked at for as long as it is open."""
        while not tab.is_closed():
            await self._look(tab)
            await asyncio.sleep(0.1)

    async def _look(self, tab: Page) -> None:
        with suppress(Error):  # The tab is navigating, or has closed.
            await tab.wait_for_load_state("domcontentloaded")
            url = tab.url
            if self._journey.first_cookies is None and url != "about:blank":
                self._journey.first_cookies = {(each["name"], each["value"]) for each in await self._context.cookies()}
            self._without_form[tab] = None if await tab.locator(_PASSWORD_FIELD).count() else url

    def _on_response(self, response: Response) -> None:
        request = response.request
        if request.method == "POST" and response.ok:
            # A worker's request has no frame, but it names its origin too.
            sender = request.headers.get("origin") or request.headers.get("referer") or request.url
            self._journey.posted(request.url, request.post_data_buffer or b"", sender)
        if request.is_navigation_request():
            with suppress(Error):  # A pop-up's first response comes before its frame.
                if request.frame.parent_frame is None:
                    self._journey.page(request.method, request.url, response.status)
