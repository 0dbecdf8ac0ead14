"""Signed-in page loads over TLS, with an empty browser cache and no open connection on either side of the gate.

The gate's own cache is warm. It keeps none of the scripts that need the login.
"""

import itertools
import json
import secrets
from contextlib import ExitStack, closing

from benchmarks.browsers import browsers, each
from benchmarks.harness import Row
from benchmarks.origins import IN_FRONT_OF_APP, PUBLIC_FILES, SIGNED_IN_FILES, Nginx, delayed
from tests.support.apps.base import free_port
from tests.support.apps.gitea import ISSUES, Gitea
from tests.support.apps.jupyterlab import JupyterLab
from tests.support.state import cookie

HOST, PUBLIC_HOST, SCRIPTS, DELAY_MS = "static.localhost", "public.localhost", 100, 40
SHOWS = """new Promise(function look(done) {
    const isUp = Boolean(document.querySelector(%r))
    isUp || performance.now() > 60000 ? done(isUp) : setTimeout(look, 5, done)
})"""
LAUNCHER_IS_UP = SHOWS % ".jp-LauncherCard"
ISSUE_IS_SHOWN = f"document.title.includes({ISSUES[0]!r})"
# Title, path, what must come true, and rounds.
PAGES = {
    HOST: (f"a page of {SCRIPTS} scripts that need the login", "/index.html", f"loaded === {SCRIPTS}", 9),
    PUBLIC_HOST: (f"a page of {SCRIPTS} scripts that the gate has cached", "/index.html", f"loaded === {SCRIPTS}", 9),
    Gitea.host: ("an issue in Gitea", "/demo/notes/issues/1", ISSUE_IS_SHOWN, 5),
    JupyterLab.host: ("JupyterLab, until its launcher shows", "/lab", LAUNCHER_IS_UP, 3),
}


def rows(folder):
    _write_scripts(folder / "www")
    with Gitea() as gitea, JupyterLab() as jupyter, ExitStack() as stack:
        skip_build_check(jupyter)
        secret = secrets.token_urlsafe(32)
        cookies, locations = [cookie(HOST, "sid", secret)], {HOST: SIGNED_IN_FILES.format(secret=secret)}
        locations[PUBLIC_HOST] = PUBLIC_FILES
        for app in (gitea, jupyter):
            cookies += json.loads(app.state.read_text())["cookies"]
            locations[app.host] = IN_FRONT_OF_APP.format(app=app)
        servers, sites, rules = {}, {}, []
        for host, http2 in itertools.product(PAGES, (True, False)):
            servers[port := free_port()] = http2, locations[host]
            sites[host, http2, 0] = f"{host}:{port}"
            sites[host, http2, DELAY_MS] = f"{host}:{stack.enter_context(delayed(port, DELAY_MS / 1000))}"
        for site in sites.values():
            rules += ["--write", f"PUT {site}/lab/api/**", "--read", f"WS {site}/**"]
        nginx = stack.enter_context(closing(Nginx(folder, PAGES, servers)))
        pair, _ = stack.enter_context(browsers(folder, nginx, sites.values(), cookies, rules))
        for (host, http2, delay), site in sites.items():
            title, path, loaded, rounds = PAGES[host]
            title = f"{title}, {'HTTP/2' if http2 else 'HTTP/1.1'}, {delay} ms away"
            yield Row(title, each(pair, f"https://{site}{path}", loaded, True), rounds, settle=nginx.restart)


def skip_build_check(jupyter):
    """Or each load would start a package manager on the server."""
    (jupyter.folder / "labconfig/page_config.json").write_text('{"buildCheck": false}')


def _write_scripts(folder):
    """Each is about 10 KB."""
    folder.mkdir()
    for number in range(SCRIPTS):
        functions = (f"function f{number}_{line}(a) {{ return a + '{secrets.token_hex(8)}' }}\n" for line in range(200))
        (folder / f"{number}.js").write_text("".join(functions) + "loaded++")
    tags = "".join(f'<script src="{number}.js"></script>' for number in range(SCRIPTS))
    (folder / "index.html").write_text(f"<!doctype html><script>let loaded = 0</script>{tags}")
