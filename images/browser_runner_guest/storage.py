"""Loading a storageState into the signed-in browser, and reading one back.

Each origin is opened in a tab of its own, as a blank page that is answered here, so that nothing reaches the proxy.
Playwright's own script reads and writes IndexedDB, so the records have its encoding.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from browser_runner_guest.devtools import DevTools, DevToolsError, TabCrashed
from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import MAX_STORAGE, Message, why_too_large

_COOKIE_FIELDS = ("name", "value", "domain", "path", "secure", "httpOnly", "sameSite")
_BLANK_PAGE = {"responseCode": 200, "responseHeaders": [{"name": "Content-Type", "value": "text/html"}], "body": ""}
_TAB_WAIT = 10.0
_MOST_LEFT_OUT = 20
_TAB_TRIES = 4

_FILL_SESSION_STORAGE = """
if (location.origin === %s && !sessionStorage.length)
    for (const { name, value } of %s) sessionStorage.setItem(name, value);
"""
_READ_SESSION_STORAGE = "Object.keys(sessionStorage).map(name => ({ name, value: sessionStorage.getItem(name) }))"


@dataclass(slots=True)
class _Store:
    """What is saved or left out as a whole. Part of a database would be one that its app never wrote."""

    origin: str
    kind: str  # Its field in a storageState.
    database: str | None
    items: list[Message]  # Names and values, or the one database.
    why_left_out: str | None = None


def origins_to_fill(state: Message) -> list[Message]:
    return [origin for origin in state["origins"] if origin.get("localStorage") or origin.get("indexedDB")]


class Storage:
    def __init__(self, devtools: DevTools) -> None:
        self.context = ""  # The id of the signed-in browser context.
        self._devtools = devtools
        self._given: dict[str, Message] = {}
        self._closing: dict[str, asyncio.Event] = {}
        self._visited: set[str] = set()
        self._unfilled: dict[tuple[str | None, str], asyncio.Future[Message]] = {}  # By tab and origin.
        devtools.on("Target.targetInfoChanged", self._on_target)
        devtools.on("Target.targetDestroyed", self._on_closed)
        devtools.on("Page.frameNavigated", self._on_document)
        devtools.on("Fetch.requestPaused", self._on_request)

    @property
    def has_session_storage(self) -> bool:
        return any(origin.get("sessionStorage") for origin in self._given.values())

    async def load(self, state: Message) -> list[str]:
        """Returns the names of the cookies that Chromium will not take."""
        self._given = {origin["origin"]: origin for origin in state["origins"]}
        origins = [origin["origin"] for origin in origins_to_fill(state)]
        await self._at_each(origins, self._fill_origin)
        self._visited = set(origins)
        return await self._add_cookies(state["cookies"])

    def prepare_tab(self, tab: str) -> None:
        """Have a new tab's first document of each origin find that origin's sessionStorage."""
        for origin, given in self._given.items():
            if source := session_storage_script(given):
                self._devtools.send("Page.enable", tab)
                added = self._devtools.send("Page.addScriptToEvaluateOnNewDocument", tab, source=source)
                self._unfilled[tab, origin] = added

    async def save(self) -> tuple[str, list[Message]]:
        """A storageState as JSON, and the stores that were left out. For those it has what was loaded."""
        cookies = [_stored_cookie(cookie) for cookie in (await self._devtools.call("Storage.getCookies"))["cookies"]]
        stores = await self._read_session_storage()
        for found in await self._at_each(sorted(self._visited), self._read_origin):
            stores += found
        largest_last = sorted(stores, key=lambda store: len(json.dumps(store.items)))
        while why := why_too_large(text := json.dumps({"cookies": cookies, "origins": _origins(stores)}), MAX_STORAGE):
            if not largest_last:
                raise ValueError(why)
            self._leave_out(largest_last.pop(), f"with it, {why}")
        left_out = [store for store in stores if store.why_left_out][:_MOST_LEFT_OUT]
        return text, [
            {"origin": one.origin, "store": f"{one.kind} {one.database or ''}".strip()[:200], "why": one.why_left_out}
            for one in left_out
        ]

    async def _add_cookies(self, cookies: list[Message]) -> list[str]:
        try:
            await self._devtools.call("Storage.setCookies", cookies=[_cookie_parameter(cookie) for cookie in cookies])
        except DevToolsError:
            # One bad cookie fails its whole batch.
            if (middle := len(cookies) // 2) == 0:
                return [cookie["name"] for cookie in cookies]
            return await self._add_cookies(cookies[:middle]) + await self._add_cookies(cookies[middle:])
        return []

    async def _at_each[T](self, origins: list[str], work: Callable[[str, str], Awaitable[T]]) -> list[T]:
        """Do the work in a tab at each origin.

        Chromium's renderer can crash if Playwright sets a new tab up just as that navigates. Another tab then goes on.
        """
        results: list[T] = []
        crashes = 0
        while len(results) < len(origins):
            try:
                async with self._own_tab() as tab:
                    for origin in origins[len(results) :]:
                        await self._devtools.call("Page.navigate", tab, url=origin)
                        await self._devtools.evaluate(tab, _storage_script())
                        results.append(await work(tab, origin))
            except TabCrashed:
                if (crashes := crashes + 1) == _TAB_TRIES:
                    raise
        return results

    async def _fill_origin(self, tab: str, origin: str) -> None:
        text = json.dumps(json.dumps(self._given[origin]))
        await self._devtools.evaluate(tab, f"script.restore(JSON.parse({text}), false)")

    async def _read_origin(self, tab: str, origin: str) -> list[_Store]:
        local = await self._devtools.evaluate(tab, "script.collect({})")
        stores = [_Store(origin, "localStorage", None, local["localStorage"])]
        for database in await self._devtools.evaluate(tab, "indexedDB.databases()"):
            stores.append(store := _Store(origin, "indexedDB", database["name"], []))
            try:
                text = await self._devtools.evaluate(tab, f"readDatabase({json.dumps(database)}, {MAX_STORAGE})")
            except DevToolsError as error:
                if isinstance(error, TabCrashed):
                    raise
                self._leave_out(store, "it cannot be written as JSON")
                continue
            if text is None:
                self._leave_out(store, f"it is longer than {MAX_STORAGE >> 20} MiB")
            else:
                store.items = [json.loads(text)]
        return stores

    async def _read_session_storage(self) -> list[_Store]:
        """That of the open tabs. Where several show one origin, the first that has any counts."""
        stores: dict[str, _Store] = {}
        for target in (await self._devtools.call("Target.getTargets"))["targetInfos"]:
            origin = _origin_of(target["url"])
            if not origin or origin in stores or (target["type"], target["browserContextId"]) != ("page", self.context):
                continue
            store = _Store(origin, "sessionStorage", None, [])
            try:
                async with asyncio.timeout(_TAB_WAIT), self._attached(target["targetId"]) as tab:
                    # An error page has the URL that failed, and no storage.
                    script = f"location.origin === {json.dumps(origin)} ? {_READ_SESSION_STORAGE} : []"
                    store.items = await self._devtools.evaluate(tab, script)
            except (TimeoutError, DevToolsError):
                self._leave_out(store, "its tab did not answer")
            if store.items or store.why_left_out:
                stores[origin] = store
        return list(stores.values())

    def _leave_out(self, store: _Store, why: str) -> None:
        given = self._given.get(store.origin, {}).get(store.kind) or []
        store.items = [item for item in given if store.database in (None, item["name"])]
        store.why_left_out = why

    @asynccontextmanager
    async def _own_tab(self) -> AsyncIterator[str]:
        """The session of a new tab. It is gone when the block ends, so that no client takes it for its page."""
        created = await self._devtools.call("Target.createTarget", url="about:blank", background=True)
        try:
            async with self._attached(created["targetId"]) as tab:
                self._devtools.send("Network.enable", tab)
                self._devtools.send("Network.setBypassServiceWorker", tab, bypass=True)
                await self._devtools.call("Fetch.enable", tab)
                await self._devtools.evaluate(tab, "0")  # Once the renderer answers, Playwright is nearly always done.
                yield tab
        finally:
            closed = self._closing[created["targetId"]] = asyncio.Event()
            await self._devtools.call("Target.closeTarget", targetId=created["targetId"])
            await closed.wait()

    @asynccontextmanager
    async def _attached(self, target: str) -> AsyncIterator[str]:
        session = (await self._devtools.call("Target.attachToTarget", targetId=target, flatten=True))["sessionId"]
        try:
            yield session
        finally:
            self._devtools.send("Target.detachFromTarget", sessionId=session)

    def _on_request(self, event: Message, tab: str | None) -> None:
        self._devtools.send("Fetch.fulfillRequest", tab, requestId=event["requestId"], **_BLANK_PAGE)

    def _on_target(self, event: Message, _: str | None) -> None:
        target = event["targetInfo"]
        if (origin := _origin_of(target["url"])) and target.get("browserContextId") == self.context:
            self._visited.add(origin)

    def _on_closed(self, event: Message, _: str | None) -> None:
        if closed := self._closing.pop(event["targetId"], None):
            closed.set()

    def _on_document(self, event: Message, tab: str | None) -> None:
        """A page that clears its sessionStorage, as at sign-out, must not find it filled again."""
        added = self._unfilled.pop((tab, _origin_of(event["frame"]["url"])), None)
        if added and added.done() and (script := added.result().get("result")):
            self._devtools.send("Page.removeScriptToEvaluateOnNewDocument", tab, **script)


def session_storage_script(origin: Message) -> str | None:
    """A script that gives a new document the sessionStorage of one of a storageState's origins, if it has none."""
    items = origin.get("sessionStorage")
    return _FILL_SESSION_STORAGE % (json.dumps(origin["origin"]), json.dumps(items)) if items else None


@cache
def _storage_script() -> str:
    return Path(layout.STORAGE_SCRIPT).read_text(encoding="utf-8")


def _origin_of(url: str) -> str:
    """Empty for any but an HTTP URL, which Chromium has put in its canonical form."""
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.partition('/')[0].rpartition('@')[2]}" if scheme in ("http", "https") else ""


def _origins(stores: Iterable[_Store]) -> list[Message]:
    origins: dict[str, Message] = {}
    for store in stores:
        if store.items:
            origin = origins.setdefault(store.origin, {"origin": store.origin, "localStorage": [], "indexedDB": []})
            origin.setdefault(store.kind, []).extend(store.items)
    return list(origins.values())


def _cookie_parameter(cookie: Message) -> Message:
    """A storageState cookie, as the DevTools protocol spells it."""
    parameter = {name: cookie[name] for name in _COOKIE_FIELDS if name in cookie}
    if cookie.get("expires", -1) > 0:
        parameter["expires"] = cookie["expires"]
    if cookie.get("partitionKey"):
        parameter["partitionKey"] = {
            "topLevelSite": cookie["partitionKey"],
            "hasCrossSiteAncestor": cookie.get("_crHasCrossSiteAncestor", True),
        }
    return parameter


def _stored_cookie(cookie: Message) -> Message:
    """The reverse of `_cookie_parameter`."""
    stored = {"sameSite": "Lax"} | {name: cookie[name] for name in (*_COOKIE_FIELDS, "expires") if name in cookie}
    if partition := cookie.get("partitionKey"):
        stored["partitionKey"] = partition["topLevelSite"]
        stored["_crHasCrossSiteAncestor"] = partition["hasCrossSiteAncestor"]
    return stored
