"""A reply shows the page that a step led to, whatever schedules the work, or says that the page is still changing."""

import asyncio
import time

import pytest

from tests.support.mcp import connect
from tests.support.site import Response

pytestmark = pytest.mark.anyio

WAYS = {
    "MessageChannel": "slices(60, done)",
    "frames": "(function next(n) { n ? requestAnimationFrame(() => next(n - 1)) : done() })(20)",
    "idle": "requestIdleCallback(() => requestIdleCallback(() => setTimeout(done, 100)))",
    "postTask": "scheduler.postTask(done, {delay: 300})",
    "worker": "const w = new Worker('/worker.js'); w.onmessage = done; w.postMessage(700)",
    "port": "const c = new MessageChannel(); c.port1.onmessage = done;"
    "new Worker('/worker.js').postMessage(700, [c.port2])",
    "socket": "socket.onmessage = ({data}) => data === 'result' && done(); socket.send('ask')",
    "push": "socket.onmessage = done; fetch('/save', {method: 'POST'})",
    "database": "indexedDB.open('a').onsuccess = () => crypto.subtle.digest('SHA-1', new Uint8Array(5e7)).then(done)",
    "transition": "box.ontransitionend = done; box.style.opacity = 0.5",
    "interval": "let n = 0; const t = setInterval(() => { out.textContent = ++n;"
    "n > 4 && (clearInterval(t), done()) }, 250)",
    "aria-busy": "box.ariaBusy = true; setTimeout(() => { box.ariaBusy = false; done() }, 1100)",
    "words": "out.textContent = 'Loading…'; setTimeout(done, 1100)",
}
PAGE = """<p id="out">nothing</p><div id="box" style="transition: opacity .4s">Box</div>
<input aria-label="Search" oninput="setTimeout(() => out.textContent = 'found', 1200)">
<button onclick="setTimeout(() => out.textContent = 'at last', 2500)">Later</button>
<button onclick="setInterval(() => out.textContent = Math.random(), 50)">Tick</button>
<button onclick="this.textContent = 'Pressed'">Quiet</button>
<script>
const socket = new WebSocket(`ws://${location.host}/socket`);
function slices(count, done) {
  const {port1, port2} = new MessageChannel();
  port1.onmessage = () => {
    for (const end = Date.now() + 5; Date.now() < end;);
    count-- ? port2.postMessage(0) : done();
  };
  port2.postMessage(0);
}
</script>"""
WORKER = "onmessage = ({data, ports}) => setTimeout(() => (ports[0] ?? self).postMessage(1), data)"


async def test_a_reply_is_never_stale(site):
    app, sockets = site(), []
    done = "const done = () => out.textContent = 'done by ' + this.textContent"
    app.route("/", PAGE + "".join(f'<button onclick="{done}; {code}">{way}</button>' for way, code in WAYS.items()))
    app.route("/worker.js", lambda request: Response(WORKER, headers={"content-type": "text/javascript"}))

    async def socket(peer):
        sockets.append(peer)
        async for _ in peer.iter_text():
            for delay, message in ((0.7, "working"), (0.2, "result")):
                await asyncio.sleep(delay)
                await peer.send_text(message)

    app.websocket("/socket", socket)

    @app.route("/save")
    async def save(request):
        asyncio.get_running_loop().call_later(0.2, lambda: asyncio.ensure_future(sockets[0].send_text("saved")))
        return "ok"

    async with connect("--allow", app, "--write", f"WS {app}/socket", "--write", f"POST {app}/save") as agent:
        await agent.call("navigate", url=app.url("/"))
        replies = {way: await agent.click(f'button "{way}"') for way in WAYS}
        assert [way for way, reply in replies.items() if f"done by {way}" not in reply.page] == []
        assert [way for way, reply in replies.items() if "still be changing" in reply.notes] == []
        assert "1 message(s) went unjudged" in replies["socket"].notes
        assert '"found"' in (await agent.call("type", target=agent.ref('"Search"'), text="nuts")).page

        assert "a timer is due" in (await agent.click('button "Later"')).notes
        assert "at last" in (await agent.call("wait_for", text="at last")).page
        assert "keeps changing" in (await agent.click('button "Tick"')).notes
        quiet = await agent.click('button "Quiet"')
        assert "keeps changing" in quiet.notes and "Pressed" in quiet.page


# The timer that each sets has no effect until `armed`. All but the first set it when a request has been answered.
EFFECTS = {
    "input": "out.textContent = 'done by input'",
    "text": "out.textContent = 'done by text'",
    "value": "field.value = 'done by value'",
    "request": "fetch('/word').then(async (reply) => out.textContent = await reply.text())",
    "timer": "setTimeout(() => out.textContent = 'done by timer', 20)",
}


async def test_only_a_timer_that_has_never_had_an_effect_is_not_waited_for(site):
    """Each click sets three, which is enough to judge them by."""
    app, buttons = site(), []
    for way, effect in EFFECTS.items():
        timers = f"for (const n of [1, 2, 3]) setTimeout(() => {{ if (armed.checked) {effect} }}, 400)"
        code = timers if way == "input" else f"fetch('/word').then(() => {{ {timers} }})"
        buttons.append(f'<button onclick="{code}">{way}</button>')
    fields = '<p id="out">nothing</p><input id="field"><input id="armed" type="checkbox" aria-label="Armed">'
    app.route("/", fields + "".join(buttons))
    app.route("/word", "done by request")

    async with connect("--allow", app) as agent:
        await agent.call("navigate", url=app.url("/"))
        for way in EFFECTS:
            assert "timer" not in (await agent.click(f'button "{way}"')).notes
        await agent.click('checkbox "Armed"')
        assert "done by input" in (await agent.click('button "input"')).page

        # Such a timer is told of. Once it has had an effect, of whatever kind, it is always waited for.
        for way in list(EFFECTS)[1:]:
            reply = await agent.click(f'button "{way}"')
            assert "has had no effect so far" in reply.notes or f"done by {way}" in reply.page
            await agent.call("wait_for", time=0.4)
        await agent.call("navigate", url=app.url("/"))
        await agent.click('checkbox "Armed"')
        for way in list(EFFECTS)[1:]:
            assert f"done by {way}" in (await agent.click(f'button "{way}"')).page


async def test_a_step_waits_neither_for_an_idle_timer_nor_for_all_of_an_animation(site):
    """Both are long enough to be under way at the first look, whatever the machine's load."""
    app = site()
    page = """<input aria-label="Search" oninput="fetch('/word').then(expire)">
    <button onclick="fade(0.01, () => fade(1, (early) => out.textContent = `second skipped: ${early}`))">Fade</button>
    <p id="out">nothing</p><script>
    const delays = [100, 2900];
    function expire() { const delay = delays.shift(); for (const n of [1, 2, 3]) setTimeout(() => {}, delay) }
    function fade(playbackRate, then) {
      const began = performance.now(), animation = out.animate({opacity: 0.5}, 300);
      Object.assign(animation, {playbackRate, onfinish: () => then(performance.now() - began < 250)});
    }</script>"""
    app.route("/", page)
    app.route("/word", "")
    async with connect("--allow", app) as agent:
        await agent.call("navigate", url=app.url("/"))
        assert "second skipped: false" in (await agent.click('button "Fade"')).page
        first, second = [await agent.call("type", target=agent.ref('"Search"'), text=text) for text in "ab"]
    assert "timer" not in first.notes
    assert "has had no effect so far" in second.notes


async def test_a_saved_job_waits_for_a_single_page_app_to_draw(site, runner, tmp_path):
    """Both views have a Next button, and the URL changes before the view does."""
    app, job = site(), tmp_path / "job.py"
    script = """let shown = 1; async function next() {
        history.pushState(0, '', `/${shown + 1}`);
        shown = await (await fetch(`/view?n=${shown + 1}`)).json();
        document.querySelector('h1').textContent = `View ${shown}`; }"""
    app.route("/", f'<h1>View 1</h1><button onclick="next()">Next</button><script>{script}</script>')
    app.route("/view", lambda request: time.sleep(0.8) or request.query["n"])
    async with connect("--allow", app, "--save-job", job) as agent:
        await agent.call("navigate", url=app.url("/"))
        for _ in range(2):
            await agent.click('button "Next"')
    assert "View 3" in runner("run", "--allow", app, job).check().stdout
    assert [request.query["n"] for request in app.seen("/view")] == ["2", "3"] * 2
