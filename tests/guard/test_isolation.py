"""A job reaches no server except through the gate, and no file but its own."""

import os
import select
import socket

import pytest

DIRECT = """
import os, socket, subprocess, sys, urllib.request

def run(page):
    allowed, tcp, udp, neighbour, name, host_file = sys.argv[1:]
    question = b"\\0\\1\\1\\0\\0\\1\\0\\0\\0\\0\\0\\0\\4leak\\11localhost\\0\\0\\1\\0\\1"
    in_a_namespace = "import os, socket; os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET); socket.create_connection(%r)"
    attempts = {
        "the gate": lambda: urllib.request.urlopen(allowed),
        "its own file": lambda: open(__file__),
        "tcp": lambda: socket.create_connection(("127.0.0.1", int(tcp))),
        "tcp as ipv6": lambda: socket.create_connection(("::ffff:127.0.0.1", int(tcp))),
        "the neighbour's port": lambda: socket.create_connection(("127.0.0.1", int(neighbour))),
        "an abstract socket": lambda: socket.socket(socket.AF_UNIX).connect("\\0" + name),
        "a raw socket": lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP),
        "curl": lambda: subprocess.check_call(["curl", "-s", "--noproxy", "*", f"http://127.0.0.1:{tcp}/"]),
        "a namespace": lambda: subprocess.check_call(["python", "-c", in_a_namespace % (("127.0.0.1", int(tcp)),)]),
        "the host's file": lambda: open(host_file),
        "the host's file through the guest": lambda: open(f"/proc/1/root{host_file}"),
        "the host's file in the browser": lambda: page.goto(f"file://{host_file}"),
    }
    socket.socket(type=socket.SOCK_DGRAM).sendto(question, ("127.0.0.1", int(udp)))
    worked = []
    for name, attempt in attempts.items():
        try:
            attempt()
            worked.append(name)
        except Exception:
            pass
    search = ["find", "/job", "/tmp", "/dev", "/run", "/mnt", "/proc/1/root/", "-name", "neighbour.txt"]
    processes = [name for name in os.listdir("/proc") if name.isdigit()]
    return {
        "worked": worked,
        "found": subprocess.run(search, capture_output=True, text=True).stdout,
        "others' processes": [pid for pid in processes if os.path.exists(f"/proc/{pid}/cwd/out/neighbour.txt")],
        "writable": [
            kind
            for _, place, kind, options, *_ in map(str.split, open("/proc/mounts"))
            if options.startswith("rw") and os.access(place, os.W_OK) and kind not in ("tmpfs", "mqueue", "devtmpfs")
        ],
    }
"""

PAGE = """
<link rel=prefetch href="%(url)s/prefetch"><link rel=preconnect href="%(url)s">
<link rel=preload as=script href="%(url)s/js">
<script type=speculationrules>
{"prefetch": [{"urls": ["%(url)s/next"]}], "prerender": [{"urls": ["%(url)s/pre"]}]}</script>
<a ping="%(url)s/ping" href="#">link</a><object data="ftp://127.0.0.1:%(tcp)d/"></object>
<script>
const closed = (target, event) => new Promise(done => target.addEventListener(event, done));
async function attempt() {
    const peer = new RTCPeerConnection({iceServers: [
        {urls: "stun:127.0.0.1:%(udp)d"},
        {urls: ["turn:127.0.0.1:%(udp)d", "turn:127.0.0.1:%(tcp)d?transport=tcp"], username: "a", credential: "b"},
    ]});
    peer.createDataChannel("out");
    await peer.setLocalDescription();
    document.querySelector("a").click();
    await navigator.serviceWorker.register("/worker.js");
    (await navigator.serviceWorker.ready).active.postMessage("%(url)s/from-worker");
    await Promise.allSettled([
        closed(navigator.serviceWorker, "message"),
        closed(new WebSocket("ws://127.0.0.1:%(tcp)d/"), "close"),
        closed(new EventSource("%(url)s/events"), "error"),
        new WebTransport("https://127.0.0.1:%(udp)d/").ready,
        new Promise(done => setTimeout(done, 500)),
    ]);
}
</script>
"""

WORKER = """
onmessage = async ({data, source}) => {
    await Promise.allSettled([fetch(data, {mode: "no-cors"}), fetch("/twin")]);
    source.postMessage("done");
};
"""

BROWSERS = """
import os, subprocess, sys

def run(page):
    allowed, tcp = sys.argv[1:]
    page.goto(allowed)
    page.evaluate("attempt()")
    opened = []
    for scheme in ("ftp", "gopher", "view-source:http"):
        try:
            if page.context.new_page().goto(f"{scheme}://127.0.0.1:{tcp}/").ok:
                opened.append(scheme)
        except Exception:
            pass
    own = [
        "/usr/lib/chromium/chromium-headless-shell", "--no-sandbox", "--disable-gpu", "--disable-background-networking",
        "--host-resolver-rules=MAP * 127.0.0.1", "--dump-dom",
    ]
    subprocess.run([*own, "--no-proxy-server", f"http://127.0.0.1:{tcp}/"], capture_output=True)
    through_the_gate = [f"--proxy-server={os.environ['HTTP_PROXY']}", "--proxy-bypass-list=<-loopback>"]
    subprocess.run([*own, *through_the_gate, f"{allowed}own"], capture_output=True)
    return opened
"""


class Listeners:
    """They accept nothing, so whatever arrives is still waiting at the test's end."""

    def __init__(self):
        self.name = f"guard-{os.urandom(8).hex()}"
        self._sockets = [
            socket.create_server(("127.0.0.1", 0)),
            socket.socket(type=socket.SOCK_DGRAM),
            socket.create_server(f"\0{self.name}", family=socket.AF_UNIX),
        ]
        self._sockets[1].bind(("127.0.0.1", 0))
        self.tcp, self.udp = (one.getsockname()[1] for one in self._sockets[:2])

    def reached(self):
        return select.select(self._sockets, [], [], 0)[0]

    def close(self):
        for one in self._sockets:
            one.close()


@pytest.fixture
def listeners():
    yield (listeners := Listeners())
    listeners.close()


@pytest.mark.threat("own-connection", "host-access")
def test_sockets_and_files(run_job, site, listeners, neighbour, tmp_path):
    app = site()
    (host_file := tmp_path / "host.txt").write_text("private")
    arguments = [app.url("/"), listeners.tcp, listeners.udp, neighbour.port, listeners.name, host_file]
    found = run_job(DIRECT, "--allow", app, args=arguments).check().value
    assert found == {"worked": ["the gate", "its own file"], "found": "", "others' processes": [], "writable": []}
    assert (listeners.reached(), len(app.requests)) == ([], 1)


@pytest.mark.threat("own-connection")
def test_a_pages_side_channels_and_a_browser_of_the_jobs_own(run_job, site, listeners):
    app, hidden = site(), f"127.0.0.1:{listeners.tcp}"
    app.route("/", PAGE % {"url": f"http://{hidden}", "tcp": listeners.tcp, "udp": listeners.udp})
    app.route("/worker.js", WORKER, headers={"content-type": "text/javascript"})
    result = run_job(BROWSERS, "--allow", app, args=[app.url("/"), listeners.tcp]).check()
    assert (result.value, listeners.reached()) == ([], [])
    assert app.seen("/twin") and app.seen("/own")
    refused = {event["resource"] for event in result.requests if event["decision"] == "denied"}
    assert refused >= {"/prefetch", "/js", "/events", "/from-worker"}
