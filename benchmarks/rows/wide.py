"""Large inputs, each beside a tenth of its size. A ratio over 10 means that the cost grows faster than the input."""

import json
import secrets
import shutil
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

from anyio.from_thread import start_blocking_portal

from benchmarks.harness import Row
from benchmarks.origins import SIGNED_IN_FILES, Nginx
from browser_runner.audit.log import open_log
from browser_runner.sessions.vault import Vault
from browser_runner.settings import load_settings
from browser_runner.store import taught_rules
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id
from browser_runner_proxy.interfaces import Event
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import Login
from tests.support.apps.base import free_port
from tests.support.cli import Runner
from tests.support.mcp import connect
from tests.support.site import Site as Server
from tests.support.state import cookie, storage_state, write_state

REQUESTS_JOB = """
import sys

def run(page):
    page.goto(sys.argv[1])
    return page.evaluate("async () => { let n = 0; while (n < 100 && (await fetch('/' + n)).ok) n++; return n }")
"""
COPY_JOB = "import shutil; shutil.copytree('in', 'out', dirs_exist_ok=True)"
MESSAGES_JOB = """
import sys

def run(page):
    page.goto(sys.argv[1])
    return page.evaluate('''(count) => new Promise((done) => {
        const socket = new WebSocket(`ws://${location.host}/echo`), started = performance.now()
        let sent = 0, echoed = 0
        const send = () => sent < count && socket.send(`message ${sent++}`)
        socket.onopen = () => { while (sent < 1000) send() }
        socket.onmessage = () => ++echoed < count ? send() : done(performance.now() - started)
    })''', int(sys.argv[2]))
"""
UPLOAD_JOB = """
import sys

def run(page):
    with open("/tmp/film.mp4", "wb") as sparse:
        sparse.truncate(int(sys.argv[2]))
    page.goto(sys.argv[1])
    page.set_input_files("input", "/tmp/film.mp4")
    send = "input => fetch('film', {method: 'PUT', body: input.files[0]}).then(reply => reply.ok)"
    return page.locator("input").evaluate(send)
"""


def rows(folder):
    with closing(Runner(folder)) as runner, closing(Server("wide.localhost")) as site:
        runner("image", "build", timeout=3600).check()
        for subject in (_rules, _taught, _cookies, _storage, _sessions, _files, _upload, _messages, _nodes, _events):
            yield from subject(runner, site, folder)


def _row(title, things, size, work, rounds=3):
    """`work(size)` prepares the input, and gives the contender."""
    return Row(title, {f"{each:,} {things}": work(each) for each in (size // 10, size)}, rounds)


def _expect(expected, runner, *arguments, **options):
    def contender():
        result = runner(*arguments, timeout=600, **options).check()
        assert expected in result.stdout + result.stderr, str(result)

    return contender


def _rules(runner, site, folder):
    def policy(size):
        rules = (f'[[rule]]\nmatch = "GET {site}/area{number}/*/edit"\ntier = "deny"\n' for number in range(size))
        (path := folder / f"{size}.toml").write_text(f'allow = ["{site}"]\n' + "".join(rules))
        return ["--policy", path]

    def explain(size):
        return _expect("allowed", runner, "policy", "explain", policy(size), "GET", site.url("/"))

    def run(size):
        return _expect("100\n", runner, "run", policy(size), runner.job(REQUESTS_JOB), site.url("/"))

    yield _row("`policy explain`", "rules", 1000, explain)
    yield _row("a run of 100 requests", "rules", 1000, run, rounds=2)


def _taught(runner, site, folder):
    """All of the rules are for one URL, which is the worst case for finding those that match."""

    def run(size):
        home, rule = folder / f"taught{size}", {"match": f"POST {site}/rpc", "tier": "read", "exact": True}
        tables = [rule | {"fields": {"action": f"list{n}"}, "only_fields": ["action"]} for n in range(size)]
        with _store(home) as store:
            Vault(store).save("app", _login(site), ttl=3600)
            taught_rules.add(store, "app", tables, "benchmark")
        job = runner.job(REQUESTS_JOB.replace("'/' + n", "'/rpc?action=list' + n % 50, {method: 'POST'}"))
        return _expect("100\n", runner, "run", "--session", "app", job, site.url("/"), env={"RUNNER_HOME": home})

    yield _row("a run of 100 requests", "taught rules", 500, run, rounds=2)


def _cookies(runner, site, folder):
    def store(size):
        # A browser keeps at most 180 cookies for a domain, so a login this large is spread over many.
        hosts = [site.host, *(f"app.other{number}.test" for number in range(1, size // 50))]
        cookies = [cookie(host, f"c{number}", secrets.token_urlsafe(24)) for host in hosts for number in range(50)]
        state = write_state(folder / f"{size}.json", {"cookies": cookies, "origins": []})
        sites = (["--site", name] for name in (site.name, *hosts[1:]))
        return _expect(f"cookies{size}", runner, "session", "import", f"cookies{size}", state, *sites)

    def run(size):
        return _expect("100\n", runner, "run", "--session", f"cookies{size}", runner.job(REQUESTS_JOB), site.url("/"))

    yield _row("`session import`", "cookies", 5000, store)
    yield _row("a run of 100 requests", "cookies", 5000, run, rounds=2)


def _storage(runner, site, folder):
    def run(size):
        notes = [
            {"id": number, "title": f"Note {number}", "etag": secrets.token_hex(16)} for number in range(13 * size)
        ]
        state = storage_state(
            site, local_storage={"notes": json.dumps(notes, separators=(",", ":")), "token": secrets.token_hex(20)}
        )
        options = ["--allow", site.name, "--state", write_state(folder / f"storage{size}.json", state)]
        return _expect("100\n", runner, "run", *options, runner.job(REQUESTS_JOB), site.url("/"))

    yield _row("a run of 100 requests", "KB of storage", 4800, run, rounds=2)


def _sessions(runner, site, folder):
    def listing(size):
        home = folder / f"sessions{size}"
        with _store(home) as store:
            for number in range(size):
                Vault(store).save(f"s{number}", _login(site), ttl=3600)
        return _expect(f"s{size - 1}", runner, "session", "list", env={"RUNNER_HOME": home})

    yield _row("`session list`", "sessions", 100, listing)


def _files(runner, site, folder):
    def copy(size):
        (source := folder / f"files{size}").mkdir()
        for number in range(size):
            (source / f"{number}.txt").write_text(secrets.token_hex(5000))

        def contender():
            runner("run", "--in", source, "--out", folder / "out", "--", "python", "-c", COPY_JOB).check()
            assert len(list((folder / "out" / source.name).iterdir())) == size
            shutil.rmtree(folder / "out")

        return contender

    yield _row("a run that copies files of 10 KB in and out", "files", 1000, copy, rounds=2)


def _upload(runner, site, folder):
    """nginx takes the file, since the test server would hold all of it in memory."""
    (files := folder / "www").mkdir()
    (files / "index.html").write_text("<input type=file>")
    secret, name = secrets.token_urlsafe(32), f"{site.host}:{(port := free_port())}"
    state = write_state(folder / "upload.json", {"cookies": [cookie(site.host, "sid", secret)]})
    (policy := folder / "upload.toml").write_text(
        f'[[rule]]\nmatch = "PUT {name}/film"\ntier = "write"\nuploads = true'
    )
    with closing(Nginx(folder, [site.host], {port: (True, SIGNED_IN_FILES.format(secret=secret))})) as nginx:
        options = ["--allow", name, "--state", state, "--policy", policy, "--ca-file", nginx.ca_file]

        def upload(megabytes):
            assert runner.run_job(UPLOAD_JOB, options, args=[f"https://{name}/", megabytes * 10**6]).check().value
            assert (files / "film").stat().st_size == megabytes * 10**6

        yield _row("a run that uploads a file", "MB", 1000, lambda size: partial(upload, size), rounds=1)


def _messages(runner, site, folder):
    state = write_state(folder / "echo.json", {"cookies": [cookie(site.host, "sid", secrets.token_urlsafe(24))]})
    options = ["--allow", site, "--state", state, "--write", f"WS {site}/echo"]

    def echo(size):
        return lambda: runner.run_job(MESSAGES_JOB, options, args=[site.url("/"), size], timeout=600).check().value

    yield _row("a WebSocket's messages and their echoes, signed in", "messages", 100_000, echo, rounds=1)


def _nodes(runner, site, folder):
    async def navigate(agent, url):
        started = time.perf_counter()
        assert "Item 0" in (await agent.call("navigate", url=url)).page
        return (time.perf_counter() - started) * 1000

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(connect("--allow", site)) as agent:

        def visit(size):
            site.route(f"/nodes{size}", "".join(f'<li><a href="/{n}">Item {n}</a></li>' for n in range(size // 2)))
            return partial(portal.call, navigate, agent, site.url(f"/nodes{size}"))

        yield _row("a page and its snapshot over MCP", "nodes", 10_000, visit, rounds=2)


def _events(runner, site, folder):
    """A run's log holds fewer than a million events, so they are ten logs. The smaller size is one of them."""
    home, run_ids = folder / "events", [new_id() for _ in range(10)]
    with _store(home) as store:
        for run_id in run_ids:
            with open_log(store, run_id, "agent", None) as log, store.transaction(f"run {run_id}"):
                for number in range(100_000 - 2):
                    log.write(Event(site.name, "read", f"/items/{number}", "allowed", method="GET", tier="read"))
                log.end("ok")

    def verify(size):
        only = run_ids[:1] if size == 100_000 else []
        return _expect("intact", runner, "audit", "verify", only, env={"RUNNER_HOME": home})

    yield _row("`audit verify`", "events", 1_000_000, verify, rounds=1)


def _login(site):
    return Login((Site.parse(site.name),), (Cookie("sid", secrets.token_urlsafe(24), site.host),))


def _store(home):
    return Store.open(replace(load_settings(), home=home))
