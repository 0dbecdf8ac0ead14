"""What pages are loaded from: nginx with TLS, reached directly or across a simulated network."""

import asyncio
import base64
import hashlib
import math
import shutil
import socket
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support import certificates
from tests.support.waiting import wait_until

_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; client_max_body_size 0; ssl_protocols TLSv1.3;
    ssl_certificate server.pem; ssl_certificate_key server.pem;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    types {{ text/html html; text/javascript js; }} default_type application/octet-stream;
    {servers}
}}
"""
SIGNED_IN_FILES = 'root www; dav_methods PUT; if ($cookie_sid != "{secret}") {{ return 403; }}'
PUBLIC_FILES = "root www; expires 1h;"
# An app is told that it is reached at its own port, to which its cookies and checks are tied.
IN_FRONT_OF_APP = """
    proxy_pass http://127.0.0.1:{app.port}; proxy_http_version 1.1;
    proxy_set_header Host {app.name}; proxy_set_header Origin {app.origin}; proxy_set_header Referer {app.origin}/;
    proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
"""


class Nginx:
    """`servers` maps a port to whether it speaks HTTP/2, and the directives of its one location."""

    def __init__(self, folder, hosts, servers):
        self._folder, self._ports = folder, list(servers)
        self.ca_file = folder / "ca.pem"
        certificates.authority().cert_pem.write_to_path(self.ca_file)
        self.certificate = certificates.authority().issue_cert(*hosts)
        self.certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        blocks = (
            f"server {{ listen 127.0.0.1:{port} ssl {'http2' * http2}; location / {{ {directives} }} }}"
            for port, (http2, directives) in servers.items()
        )
        (folder / "nginx.conf").write_text(_CONFIG.format(servers="\n".join(blocks)))
        self._start()

    @property
    def browser_flags(self):
        """For the baseline: the sandbox's flags that bear on speed. An ignored certificate error costs a connection."""
        key = x509.load_pem_x509_certificate(self.certificate.cert_chain_pems[0].bytes()).public_key()
        digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
        return [
            f"--ignore-certificate-errors-spki-list={base64.b64encode(digest).decode()}",
            "--host-resolver-rules=MAP * 127.0.0.1",
            "--enable-features=NetworkServiceInProcess2",
            "--disable-gpu",
        ]

    def restart(self):
        """Leaves no client with an open connection, or a TLS session to resume."""
        self.close()
        self._start()

    def close(self):
        self._process.kill()
        self._process.wait()

    def _start(self):
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        self._process = subprocess.Popen([program, "-p", self._folder, "-c", "nginx.conf"])
        wait_until(self._listens, interval=0.01)

    def _listens(self):
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self._ports[-1])):
            return True


@contextmanager
def delayed(port, round_trip, bits_a_second=math.inf):
    """Gives a port that leads to `port` as if that were `round_trip` seconds away.

    All connections share the bandwidth, each way. There is no loss and no slow start.
    """
    busy_until = {"up": 0.0, "down": 0.0}

    async def carry(reader, writer, way):
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                sent = busy_until[way] = max(busy_until[way], loop.time()) + len(data) * 8 / bits_a_second
                loop.call_at(sent + round_trip / 2, lambda data=data: writer.is_closing() or writer.write(data))
                # One connection queues no more than a round trip's worth ahead of the others.
                if (ahead := sent - loop.time() - round_trip) > 0:
                    await asyncio.sleep(ahead)
        await asyncio.sleep(max(0, busy_until[way] - loop.time()) + round_trip / 2)
        writer.close()

    async def relay(reader, writer):
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            await asyncio.sleep(round_trip)  # TCP's own handshake.
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(carry(reader, far_writer, "up"), carry(far_reader, writer, "down"))

    async def serve():
        server = await asyncio.start_server(relay, sock=listener)
        await asyncio.to_thread(done.wait)
        server.close()

    listener, done = socket.create_server(("127.0.0.1", 0)), threading.Event()
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield listener.getsockname()[1]
    finally:
        done.set()
        thread.join()
