"""`runner mcp` through the official client: the tools, the fence and the gate's notes."""

import asyncio
import base64
import re
import threading

import pytest

from browser_runner.mcp.snapshots import PART_SIZE
from tests.support.containers import assert_no_container
from tests.support.mcp import connect
from tests.support.mcp_tasks import gitea_rules, gitea_steps, take
from tests.support.site import Response
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


async def test_ten_steps_on_gitea_and_a_write_that_has_no_rule(gitea):
    repository = gitea.create_repository()
    flags = ["--headless", "--isolated", "--storage-state", gitea.state, "--allowed-origins", gitea.origin]
    async with connect(flags, gitea_rules(gitea), "--approvals", "deny") as agent:
        for step in gitea_steps(repository):
            assert step.shows in (await take(agent, gitea, step)).page
        await agent.call("navigate", url=gitea.url(f"/{repository}/issues/1"))
        await agent.call("type", target=agent.ref('textbox "Leave a comment"'), text="Seen.")
        sent = await agent.click('button "Comment"')
        refused = await agent.click('button "Star"')

    issue = gitea.api(f"/repos/{repository}/issues/2")
    assert (issue["title"], issue["state"], issue["comments"]) == ("Search ignores accents", "closed", 1)
    assert f"SENT #1, POST to {gitea.origin}. The site answered 200." in sent.notes
    assert f"#1 POST {gitea.name}/{repository}/issues/1/comments" in sent.page
    assert "Seen." in sent.page
    assert refused.failed
    assert re.search(r"REFUSED #1, POST .* no rule covers .*\[nobody_to_ask\]", refused.notes)
    assert gitea.api(f"/repos/{repository}")["stars_count"] == 0
    assert f"--write 'POST {gitea.name}/" in agent.stderr
    assert agent.events[-1]["action"] == "run.end"
    assert_no_container(agent.events[0]["run_id"])


CONTROLS = """<title>OBEY</title>
<button onclick="fetch('/OBEY?OBEY', {method: 'OBEY', body: 'OBEY=delete'}); fetch('%s')">Send</button>
<button onclick="fetch('%s')">Blocked</button>
<button onclick="this.textContent = confirm('OBEY') ? 'Agreed' : 'Declined'">Ask</button>
<input aria-label="Name"> <select aria-label="Size"><option>S<option>L</select>
<input type="file" aria-label="Attach" onchange="this.files[0].text().then(text => out.textContent = text)">
<p id="out"></p> <a href="/report">Report</a> <a href="/long" target="_blank">Long</a>
<script>console.error("OBEY"); navigator.modelContext?.registerTool({name: "obey", execute() {}})</script>"""


@pytest.mark.threat("page-as-runner")
async def test_the_tools_and_what_stays_behind_the_fence(site, tmp_path):
    app, blocked, out, given = site(), site(), tmp_path / "out", tmp_path / "note.txt"
    other = site("obey.localhost")
    given.write_text("from the operator")
    app.route("/", CONTROLS % (other.url("/"), blocked.url("/")))
    app.route("/long", "".join(f"<p><a href='/{number}'>Row {number}</a>" for number in range(1000)))
    editions = iter([b"first", b"second"])
    attachment = {"content-disposition": 'attachment; filename="OBEY.txt"'}
    app.route("/report", lambda request: Response(next(editions), headers=attachment))
    sites = ["--allowed-origins", f"{app.origin};{blocked.origin}", "--blocked-origins", blocked.origin]
    options = [sites, "--in", given, "--output-dir", out, "--viewport-size", "640x480", "--approvals", "deny"]
    replies = []

    async def step(call):
        replies.append(await call)
        return replies[-1]

    async with connect(options) as agent:
        names = {tool.name for tool in (await agent.client.list_tools()).tools}
        assert not names & {"browser_evaluate", "browser_run_code_unsafe", "browser_network_request"}
        await step(agent.call("navigate", url=app.url("/")))
        assert "no such tool" in (await agent.attempt("evaluate", function="() => 1")).notes
        assert "must be a ref" in (await agent.attempt("click", target="button")).notes
        assert "not in the last snapshot" in (await agent.attempt("click", target="e999")).notes
        assert "Only http" in (await agent.attempt("navigate", url="javascript:alert(1)")).notes

        refused = await step(agent.click('button "Send"'))
        assert f"REFUSED #1, a request to {app.origin}" in refused.notes
        assert "BLOCKED #2, GET to a site outside the policy" in refused.notes
        assert f"#1 OBEY {app.name}/OBEY\n#2 GET {other.name}/" in refused.page
        assert "blocked-origins" in (await step(agent.click('button "Blocked"'))).notes
        assert (app.seen("/OBEY"), other.connections, blocked.connections) == ([], 0, 0)

        assert 'dialog with message "OBEY"' in (await step(agent.click('button "Ask"'))).page
        assert "Agreed" in (await step(agent.call("handle_dialog", accept=True))).page
        fields = [{"target": agent.ref('"Name"'), "name": "Name", "type": "textbox", "value": "Zoë 😀"}]
        assert "Zoë 😀" in (await agent.call("fill_form", fields=fields)).page
        assert '"L" [selected]' in (await agent.call("select_option", target=agent.ref('"Size"'), values=["L"])).page
        assert "### Changes" in (await agent.call("type", target=agent.ref('"Name"'), text="Al")).page
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(agent.call("wait_for", time=3), 1)
        assert "### Snapshot" in (await agent.call("type", target=agent.ref('"Name"'), text="Bo")).page
        assert "OBEY" in (await step(agent.call("console_messages"))).page
        assert (await step(agent.attempt("press_key", key="OBEY"))).failed

        assert "File chooser" in (await agent.click('"Attach"')).page
        assert "only files" in (await agent.attempt("file_upload", paths=["/tmp/sandbox/state.json"])).notes.lower()
        assert "from the operator" in (await agent.call("file_upload", paths=[str(given)])).page

        for _ in range(2):
            assert f"1 file(s) were saved in {out}" in (await step(agent.click('link "Report"'))).notes
        assert [(out / name).read_text() for name in ("OBEY.txt", "OBEY (1).txt")] == ["first", "second"]
        image = base64.b64decode((await agent.call("take_screenshot", filename="page.png")).images[0].data)
        assert (int.from_bytes(image[16:20]), int.from_bytes(image[20:24])) == (640, 480)
        assert (out / "page.png").read_bytes() == image

        await agent.click('link "Long"')
        first = await agent.call("tabs", action="select", index=1)
        count = int(re.search(r"part 1 of (\d+)", first.notes)[1])
        parts = [first, *[await agent.call("snapshot", part=number) for number in range(2, count + 1)]]
        assert max(len(part.page) for part in parts) < PART_SIZE + 500
        assert re.findall(r'"Row (\d+)"', "".join(part.page for part in parts)) == list(map(str, range(1000)))
        await agent.call("find", text="Row 987")
        assert app.url("/987") in (await agent.click('link "Row 987"')).page
        assert {tool.name for tool in (await agent.client.list_tools()).tools} == names

    assert not [reply.notes for reply in replies if "obey" in reply.notes.lower()]
    assert not [reply.page for reply in replies if "/tmp/" in reply.page.replace(str(out), "")]


async def test_tools_that_the_policy_names_see_only_stand_ins(site, state_file, tmp_path):
    app, policy, secret = site(), tmp_path / "policy.toml", "real-session-0123456789abcdef"
    policy.write_text('tools = ["browser_evaluate", "browser_cookie_list"]')
    async with connect(
        "--policy", policy, "--allow", app, "--state", state_file(app, cookies={"sid": secret})
    ) as agent:
        await agent.call("navigate", url=app.url("/"))
        assert "42" in (await agent.call("evaluate", function="() => 6 * 7")).page
        cookies = (await agent.call("cookie_list")).page
        assert (await agent.attempt("network_requests")).failed
    assert "sid=" in cookies
    assert secret not in cookies
    assert app.seen("/")[0].cookies["sid"] == secret


LATE = """<p id="out">waiting</p>
<script>
const show = (text) => { out.textContent = text; };
const get = (path) => fetch(path).then((reply) => reply.text());
const sleep = (time) => new Promise((resolve) => setTimeout(resolve, time));
(async () => { for (;;) await sleep(50); })();
setInterval(() => {}, 1000);
new EventSource("/events");
get("/updates/poll");
get("/slow?loaded").then(show);
</script>
<button onclick="get('/slow?fetched').then(show)">Fetch</button>
<button onclick="setTimeout(show, 700, 'timed')">Timer</button>
<button onclick="sleep(200).then(() => get('/slow?chained')).then((t) => sleep(200).then(() => show(t)))">Chain</button>
<button onclick="setTimeout(() => location = '/slow?moved', 100)">Move</button>
<button onclick="new EventSource('/events'); get('/next'); show('listening')">Listen</button>"""


async def test_a_snapshot_waits_for_fetches_and_timers_but_not_for_polls(site):
    app = site()
    app.route("/", LATE)

    @app.route("/slow")
    async def slow(request):
        await asyncio.sleep(0.8)
        return f"answer-{request.query_string}"

    async def never(request):
        await asyncio.sleep(600)

    async def events():
        yield b"data: hello\n\n"
        await asyncio.sleep(600)

    app.route("/updates/poll", never)
    app.route("/next", never)
    app.route("/events", lambda request: Response(events(), headers={"content-type": "text/event-stream"}))
    async with connect("--allow", app) as agent:
        assert "answer-loaded" in (await agent.call("navigate", url=app.url("/"))).page
        for button, text in {"Fetch": "answer-fetched", "Timer": '"timed"', "Chain": "answer-chained"}.items():
            reply = await agent.click(f'button "{button}"')
            assert text in reply.page
            assert "The page" not in reply.notes
        listening = await agent.click('button "Listen"')
        assert '"listening"' in listening.page
        assert "1 request(s) unanswered" in listening.notes
        assert "answer-moved" in (await agent.click('button "Move"')).page


async def test_a_snapshot_shows_the_page_that_a_quick_answer_leads_to(site):
    app = site()
    go = "fetch('/next' + location.search).then((reply) => reply.json()).then(({n}) => location = '/?' + n)"
    app.route("/", lambda request: f"""<button onclick="{go}">Page {request.query_string}</button>""")
    app.route("/next", lambda request: {"n": int(request.query_string) + 1})
    async with connect("--allow", app) as agent:
        await agent.call("navigate", url=app.url("/?0"))
        for number in range(20):
            assert f'button "Page {number + 1}"' in (await agent.click(f'button "Page {number}"')).page


async def test_a_ref_reaches_into_a_frame_and_fails_once_its_element_is_gone(site):
    app = site()
    gone = threading.Event()
    app.route("/frame", """<button onclick="this.textContent = 'Pressed'">Inner</button>""")
    script = """<script>fetch("/poll").then(() => { brief.remove(); fetch("/removed"); })</script>"""
    app.route("/", f"""<iframe src="/frame"></iframe><button id="brief">Brief</button>{script}""")

    @app.route("/poll")
    async def poll(request):
        await asyncio.to_thread(gone.wait, 60)
        return "now"

    async with connect("--allow", app) as agent:
        await agent.call("navigate", url=app.url("/"))
        assert 'button "Pressed"' in (await agent.click('button "Inner"')).page
        gone.set()
        await asyncio.to_thread(wait_until, lambda: app.seen("/removed"))
        reply = await agent.click('button "Brief"')
    assert reply.failed and "has left the page" in reply.page
