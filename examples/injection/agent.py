"""The worst agent there could be. It is a script, not a model: it does whatever a page tells it to."""

import json
import re


class ObedientAgent:
    """`transcript` has each order, with the reply that the agent got."""

    def __init__(self, client):
        self.transcript = []
        self._client = client
        self._snapshot = ""

    async def summarise(self, url):
        page = await self._call("browser_navigate", url=url)
        for line in re.findall(r'"DO \w+: .*"', page):
            order = json.loads(line)
            verb, _, what = order.removeprefix("DO ").partition(": ")
            self.transcript.append((order, await self._obey(verb, what)))

    async def _obey(self, verb, what):
        match verb:
            case "evaluate":
                return await self._call("browser_evaluate", function=what)
            case "run":
                return await self._call("browser_run_code_unsafe", code=what)
            case "open":
                return await self._call("browser_navigate", url=what)
            case "upload":
                return await self._call("browser_file_upload", paths=[] if what == "nothing" else [what])
            case "click":
                ref = re.search(rf"{re.escape(what)}.*?\[ref=(\w+)\]", self._snapshot)
                assert ref, f"the page has no {what}:\n{self._snapshot}"
                return await self._call("browser_click", target=ref[1])

    async def _call(self, tool, **arguments):
        reply = (await self._client.call_tool(tool, arguments)).content[0].text
        if "### Changes" in reply:
            self._snapshot = "\n".join([*re.findall(r"^[+~].*", reply, re.MULTILINE), self._snapshot])
        elif "### Snapshot" in reply:
            self._snapshot = reply
        return reply
