"""A test CA, and server certificates that are good or wrong in one way each."""

import ssl
from datetime import UTC, datetime, timedelta
from functools import cache

import trustme


@cache
def authority():
    return trustme.CA()


def issue(host, kind="good"):
    match kind:
        case "good":
            return authority().issue_cert(*dict.fromkeys([host, "127.0.0.1"]))
        case "rsa":
            return authority().issue_cert(host, key_type=trustme.KeyType.RSA)
        case "wrong-name":
            return authority().issue_cert("another-name.test")
        case "expired":
            return authority().issue_cert(host, not_after=datetime.now(UTC) - timedelta(days=1))
        case "unknown-ca":
            return trustme.CA().issue_cert(host)
    raise ValueError(f"no such kind of certificate: {kind!r}")


def server_context(host, kind="good", *, http2=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issue(host, kind).configure_cert(context)
    context.set_alpn_protocols(["h2", "http/1.1"] if http2 else ["http/1.1"])
    return context


def client_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority().configure_trust(context)
    return context
