"""Single calls of an agent: a click on a large page, and a `runner browse` command beside the same call over MCP."""

import itertools
import subprocess
from contextlib import closing
from functools import partial

from anyio.from_thread import start_blocking_portal

from benchmarks.harness import Row
from tests.support.cli import RUNNER, Runner
from tests.support.mcp import connect, ref_in
from tests.support.site import Site

COUNTER = """<button onclick="out.textContent = `Clicked ${++clicks}`">Count</button><p id="out"></p>
<script>let clicks = 0</script>"""


def rows(folder):
    with closing(Runner(folder)) as runner, closing(Site("calls.localhost")) as site, start_blocking_portal() as portal:
        runner("image", "build", timeout=3600).check()

        def page(nodes):
            items = "".join(f'<li><a href="/{number}">Item {number}</a></li>' for number in range(nodes // 2))
            site.route(f"/nodes{nodes}", COUNTER + items)
            return site.url(f"/nodes{nodes}")

        def over_mcp(agent, url):
            portal.call(partial(agent.call, "navigate", url=url))
            return _counting(lambda: portal.call(agent.click, 'button "Count"').page)

        def open_agent():
            return portal.wrap_async_context_manager(connect("--allow", site))

        with open_agent() as first:
            with open_agent() as second:
                sizes = {"1,000 nodes": over_mcp(first, page(1000)), "10,000 nodes": over_mcp(second, page(10_000))}
                yield Row("a click whose reply is a diff", sizes, rounds=9)

            button = ref_in(runner("browse", "open", page(20), "--allow", site).check().stdout, 'button "Count"')
            try:
                command = partial(subprocess.check_output, [RUNNER, "browse", "click", button], text=True)
                ways = {"over MCP": over_mcp(first, page(20)), "`runner browse click`": _counting(command)}
                yield Row("a click on a small page", ways)
            finally:
                runner("browse", "close").check()


def _counting(click):
    clicks = itertools.count(1)

    def contender():
        reply = click()
        assert "### Changes" in reply and f'"Clicked {next(clicks)}"' in reply, reply

    return contender
