"""The storage's own tab, against a scripted browser whose renderer crashes."""

import asyncio
import itertools
import json

import pytest

from browser_runner_guest import storage
from browser_runner_guest.devtools import DevTools, TabCrashed

pytestmark = pytest.mark.anyio

ORIGINS = [
    {"origin": f"https://{name}.test", "localStorage": [{"name": "a", "value": name}]} for name in ("one", "two")
]


class CrashingBrowser:
    """It crashes at the second origin, in as many tabs as `crashes` says, and then leaves the command unanswered."""

    def __init__(self, crashes):
        self.replies, self.filled, self.open_tabs = asyncio.StreamReader(), [], set()
        self._crashes, self._numbers, self._url = crashes, itertools.count(), None

    def write(self, data):
        command = json.loads(data[:-1])
        method, given, result = command["method"], command["params"], {"result": {}}
        if method == "Target.createTarget":
            self._url, result = None, {"targetId": str(next(self._numbers))}
            self.open_tabs.add(result["targetId"])
        elif method == "Target.attachToTarget":
            result = {"sessionId": given["targetId"]}
        elif method == "Target.closeTarget":
            self.open_tabs.remove(given["targetId"])
            self._say(method="Target.targetDestroyed", params=given)
        elif method == "Page.navigate":
            self._url = given["url"]
        elif method == "Runtime.evaluate" and self._url == "https://two.test" and self._crashes:
            self._crashes -= 1
            return self._say(method="Inspector.targetCrashed", params={}, sessionId=command["sessionId"])
        elif "script.restore" in given.get("expression", ""):
            self.filled.append(self._url)
        return self._say(id=command["id"], result=result)

    def _say(self, **message):
        self.replies.feed_data(json.dumps(message).encode() + b"\0")


async def load(browser, monkeypatch):
    monkeypatch.setattr(storage, "_storage_script", lambda: "")
    try:
        await storage.Storage(DevTools(browser.replies, browser)).load({"cookies": [], "origins": ORIGINS})
    finally:
        browser.replies.feed_eof()


@pytest.mark.parametrize("crashes", [0, 1, 3])
async def test_after_a_crash_another_tab_fills_what_is_left(monkeypatch, crashes):
    await load(browser := CrashingBrowser(crashes), monkeypatch)
    assert (browser.filled, browser.open_tabs) == (["https://one.test", "https://two.test"], set())


async def test_a_tab_that_always_crashes_is_an_error_and_no_wait(monkeypatch):
    with pytest.raises(TabCrashed):
        await load(CrashingBrowser(1000), monkeypatch)


class CrashesInADatabase(CrashingBrowser):
    """Each origin has one database, and the first tab to read one crashes."""

    def write(self, data):
        command = json.loads(data[:-1])
        script = command["params"].get("expression", "")
        if script.startswith("readDatabase") and self._crashes:
            self._crashes -= 1
            return self._say(method="Inspector.targetCrashed", params={}, sessionId=command["sessionId"])
        values = {
            "script.collect": {"localStorage": []},
            "indexedDB.databases": [{"name": "notes"}],
            "readDatabase": json.dumps({"name": "notes", "stores": []}),
        }
        results = {"Storage.getCookies": {"cookies": []}, "Target.getTargets": {"targetInfos": []}}
        if value := values.get(script.partition("(")[0]):
            return self._say(id=command["id"], result={"result": {"value": value}})
        if result := results.get(command["method"]):
            return self._say(id=command["id"], result=result)
        return super().write(data)


async def test_a_crash_while_a_database_is_read_loses_nothing(monkeypatch):
    monkeypatch.setattr(storage, "_storage_script", lambda: "")
    browser = CrashesInADatabase(1)
    kept = storage.Storage(DevTools(browser.replies, browser))
    await kept.load({"cookies": [], "origins": ORIGINS[:1]})
    text, left_out = await kept.save()
    browser.replies.feed_eof()
    assert (json.loads(text)["origins"][0]["indexedDB"], left_out) == ([{"name": "notes", "stores": []}], [])
