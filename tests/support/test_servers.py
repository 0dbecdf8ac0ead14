"""Refusal tests rest on these servers seeing everything, so that is shown here."""

import threading

import httpx
import pytest

from tests.support import certificates
from tests.support.site import Response


@pytest.mark.parametrize(("options", "version"), [({}, "1.1"), ({"tls": True}, "1.1"), ({"http2": True}, "2")])
def test_a_site_records_requests_and_counts_connections(site, options, version):
    app = site(**options)
    app.route(
        "/a", lambda request: Response({"got": request.form}, 201, [("set-cookie", "a=1"), ("set-cookie", "b=2")])
    )
    with httpx.Client(verify=certificates.client_context(), http2=True) as client:
        reply = client.post(app.direct_url("/a?x=1"), data={"k": "v"})
        client.get(app.direct_url("/%2Fb"))
    assert (reply.status_code, reply.json()) == (201, {"got": {"k": "v"}})
    assert [(r.method, r.target, r.http_version) for r in app.requests] == [
        ("POST", "/a?x=1", version),
        ("GET", "/%2Fb", version),
    ]
    assert app.requests[1].cookies == {"a": "1", "b": "2"}
    assert app.connections == 1


@pytest.mark.parametrize(
    ("kind", "cause"), [("wrong-name", "mismatch"), ("expired", "expired"), ("unknown-ca", "local issuer")]
)
def test_a_failed_handshake_still_counts_as_a_connection(site, kind, cause):
    app = site("127.0.0.1", tls=kind)
    with pytest.raises(httpx.ConnectError, match=cause):
        httpx.get(app.url(), verify=certificates.client_context())
    assert (app.connections, app.requests) == (1, [])


def test_a_stream_sends_each_chunk_as_it_is_made(site):
    app, go_on = site(), threading.Event()

    @app.route("/events")
    def events(request):
        yield "first\n"
        yield "second\n" if go_on.wait(10) else "held back\n"

    with httpx.stream("GET", app.direct_url("/events")) as reply:
        lines = reply.iter_lines()
        assert next(lines) == "first"
        go_on.set()
        assert list(lines) == ["second"]


def test_a_raw_site_sends_its_bytes(raw_site):
    app = raw_site(b"HTTP/1.0 299 Odd\r\n\r\nbody")
    reply = httpx.get(app.direct_url("/x"))
    assert (reply.status_code, reply.text) == (299, "body")
    assert app.received[0].startswith(b"GET /x ")
