"""TLS towards sites: client certificates, and failures that name their cause."""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from browser_runner_proxy.transport.client_certificate import ClientCertificate
from tests.support import certificates
from tests.support.gate import live_gate
from tests.support.wire import keep_alive

pytestmark = pytest.mark.anyio

VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


def asks_for_certificate(version, mode=ssl.CERT_REQUIRED):
    def configure(context):
        certificates.authority().configure_trust(context)
        context.verify_mode, context.maximum_version = mode, version

    return configure


def pem_file(folder, authority=None, **options):
    path = folder / "client.pem"
    issued = (authority or certificates.authority()).issue_cert("alice@example.com", **options)
    issued.private_key_and_cert_chain_pem.write_to_path(path)
    return path


async def get(site, ca_file, *certificate_options, also=()):
    presented = [ClientCertificate.read(option, None) for option in certificate_options]
    async with live_gate(site, *also, ca_file=ca_file, client_certificates=presented) as gate, gate.client() as client:
        return await client.get(f"https://{site.name}/")


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_site_that_wants_a_client_certificate(site, ca_file, tmp_path, version):
    s = site(tls=True, configure_tls=asks_for_certificate(version))
    assert "wants a client certificate" in (await get(s, ca_file)).text
    stranger = pem_file(tmp_path, trustme.CA())
    assert "did not accept the client certificate" in (await get(s, ca_file, f"{s}={stranger}")).text
    assert s.requests == []
    assert (await get(s, ca_file, f"{s}={pem_file(tmp_path)}")).status_code == 200


@pytest.mark.threat("client-certificate")
async def test_a_client_certificate_goes_only_to_its_site(raw_site, ca_file, tmp_path):
    presented = []

    async def note_certificate(reader, writer):
        presented.append(bool(writer.get_extra_info("peercert")))
        await keep_alive(reader, writer)

    optional = asks_for_certificate(VERSIONS[1], ssl.CERT_OPTIONAL)
    own, other = (raw_site(note_certificate, "same.localhost", tls=True, configure_tls=optional) for _ in range(2))
    for s in (own, other):
        assert (await get(s, ca_file, f"{own}={pem_file(tmp_path)}", also=[own])).status_code == 200
    assert presented == [True, False]


@pytest.mark.parametrize(
    ("first_bytes", "cause"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "try http://"),
        (bytes([21, 3, 3, 0, 2, 2, 40]), "`tunnel`"),
        (bytes([21, 3, 3, 0, 2, 2, 70]), "older than 1.2"),
        (bytes([21, 3, 3, 0, 2, 2, 112]), "no TLS certificate for this name"),
        (b"", "`tunnel`"),
    ],
)
async def test_a_refused_handshake_names_its_cause(raw_site, ca_file, first_bytes, cause):
    async def refuse(reader, writer):
        await reader.read(4096)
        writer.write(first_bytes)
        await asyncio.sleep(0)

    response = await get(raw_site(refuse), ca_file)
    assert cause in response.text
    assert "It was not sent" in response.text


@pytest.mark.parametrize(
    ("kind", "advice"), [("expired", "clock"), ("wrong-name", "use a name"), ("unknown-ca", "--ca-file")]
)
async def test_a_bad_certificate_gets_the_advice_that_fits(site, ca_file, kind, advice):
    assert advice in (await get(site(tls=kind), ca_file)).text


def test_pkcs12_and_encrypted_pem_need_their_password(tmp_path):
    pem = pem_file(tmp_path).read_bytes()
    key, own = serialization.load_pem_private_key(pem, None), x509.load_pem_x509_certificates(pem)[0]
    locked, encoding = serialization.BestAvailableEncryption(b"hunter2"), serialization.Encoding.PEM
    chain = certificates.authority().cert_pem.bytes() + own.public_bytes(encoding)
    files = {
        "a.p12": pkcs12.serialize_key_and_certificates(b"a", key, own, None, locked),
        "a.pem": chain + key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, locked),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        option = f"app.example.com={tmp_path / name}"
        assert ClientCertificate.read(option, "hunter2").pem.startswith(own.public_bytes(encoding))
        for password in (None, "wrong"):
            with pytest.raises(ValueError, match="RUNNER_CLIENT_CERT_PASSWORD"):
                ClientCertificate.read(option, password)


def test_unusable_options_say_what_to_do(tmp_path, ca_file):
    expired = pem_file(tmp_path, not_after=datetime.now(UTC) - timedelta(days=1))
    for option, advice in [
        ("client.pem", "give a site and a file"),
        (f"*.example.com={expired}", "one HTTPS site"),
        (f"example.com={tmp_path}/none", "No such file"),
        (f"example.com={ca_file}", "cat client.crt client.key"),
        (f"example.com={expired}", "expired on"),
    ]:
        with pytest.raises(ValueError, match=advice):
            ClientCertificate.read(option, None)


@pytest.mark.container
@pytest.mark.threat("client-certificate")
def test_a_run_presents_the_certificate_and_treats_it_as_a_login(run_job, site, ca_file, tmp_path):
    s, folder = site(http2=True, configure_tls=asks_for_certificate(VERSIONS[1])), tmp_path / "keys"
    folder.mkdir()
    job = f"def run(page): return page.goto({s.url('/')!r}).status"
    options = ["--client-cert", f"{s}={pem_file(folder)}", "--ca-file", ca_file]
    assert "client.pem" in run_job(job, *options, "--in", folder).check(2).stderr
    assert "allows every site" in run_job(job, *options, "--allow", "*").check(2).stderr
    assert s.connections == 0
    assert run_job(job, *options).check().value == 200
