"""Large bodies, signed in, so that all that comes back is searched for secrets."""

import os
import re
import secrets
from contextlib import closing
from pathlib import Path

from benchmarks.browsers import SANDBOXED, browsers, each
from benchmarks.harness import Row
from benchmarks.origins import SIGNED_IN_FILES, Nginx
from tests.support.apps.base import free_port
from tests.support.state import cookie

HOST, MB = "files.localhost", 1_000_000
# With a pause, the reader first stands still for 20 times as long, and then pauses after each 10 MB.
DOWNLOAD = """(async (path, pause) => {
    const reader = (await fetch(path, {cache: "no-store"})).body.getReader()
    const sleep = (ms) => new Promise((done) => setTimeout(done, ms))
    let size = 0, paused = 0
    await sleep(20 * pause)
    for (let piece; (piece = (await reader.read()).value); ) {
        size += piece.length
        if (pause && size - paused > 1e7) { paused = size; await sleep(pause) }
    }
    return size
})(%r, %d)"""
UPLOAD = f"""fetch("upload", {{method: "PUT", body: new Blob([new Uint8Array({25 * MB})], {{type: "video/mp4"}})}})
    .then((reply) => reply.ok)"""


def rows(folder):
    (files := folder / "www").mkdir()
    (files / "index.html").write_text("<!doctype html>")
    (files / "200").write_bytes(os.urandom(200 * MB))
    with (files / "2000").open("wb") as sparse:
        sparse.truncate(2000 * MB)
    secret, ports = secrets.token_urlsafe(32), {"HTTP/2": free_port(), "HTTP/1.1": free_port()}
    servers = {port: (name == "HTTP/2", SIGNED_IN_FILES.format(secret=secret)) for name, port in ports.items()}
    sites = {name: f"{HOST}:{port}" for name, port in ports.items()}
    pages = {name: f"https://{site}/index.html" for name, site in sites.items()}
    rules = (f'[[rule]]\nmatch = "PUT {site}/upload"\ntier = "write"\nuploads = true\n' for site in sites.values())
    (policy := folder / "policy.toml").write_text("".join(rules))
    with (
        closing(Nginx(folder, [HOST], servers)) as nginx,
        browsers(folder, nginx, sites.values(), [cookie(HOST, "sid", secret)], ["--policy", policy]) as (pair, process),
    ):

        def peak_memory(megabytes):
            pair[SANDBOXED].time(pages["HTTP/2"], DOWNLOAD % (str(megabytes), 50), megabytes * MB)
            return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / MB

        # First, and the smaller first: the peak is that of the process's whole life.
        sizes = {"200 MB": lambda: peak_memory(200), "2 GB": lambda: peak_memory(2000)}
        yield Row("the runner's peak memory, downloading to a slow reader", sizes, rounds=1, unit="MB")
        for name, page in pages.items():
            download = each(pair, page, DOWNLOAD % ("200", 0), 200 * MB, on_loaded_page=True)
            yield Row(f"a 200 MB download, {name}", download, rounds=3)
            yield Row(f"a 25 MB upload, {name}", each(pair, page, UPLOAD, True, on_loaded_page=True), rounds=3)
            assert (files / "upload").stat().st_size == 25 * MB
