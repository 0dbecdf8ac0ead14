import base64
import random
import string
import uuid

import pytest

from browser_runner.audit.masking import MASK, mask_path, mask_url


@pytest.mark.parametrize(
    "path",
    [
        "/acme/app/issues/7/comments",
        "/status/1234567890123456789",
        "/blog/2026/10/how-we-made-our-http2-proxy-3x-faster-in-2026",
        "/wiki/List_of_S%26P_500_companies",
        "/wiki/%E6%97%A5%E6%9C%AC%E8%AA%9E%E3%81%AE%E3%83%9A%E3%83%BC%E3%82%B8",
        "/api/v1/getUserAccountSettingsById",
        "/docs/XMLHttpRequestEventTarget/AbstractSingletonProxyFactoryBean",
        "/admin/auth/user/password_change/internationalization",
        "/src/rabbitmqcontroller/OAuth2AccessTokenResponseClient/Base64UrlEncoder",
        "/admin/oauth2_provider/accesstoken/",
        "/static/admin/js/admin/RelatedObjectLookups.js",
        "/static/vendor/jquery-3.7.1.min.js",
        "/files/Q3-2026_Report_v2.final.pdf",
        "/photos/IMG_20260102_101500.jpg",
        "/browse/PROJ-12345/2026-10-01T10:00:00Z",
        "/releases/download/v1.22.3/gitea-1.22.3-linux-amd64",
        "/de/datenschutzerklaerung/geschaeftsbedingungen",
        "/users/demo@example.com/CHANGELOG.md/CODE_OF_CONDUCT.md",
        "/api/contents/Untitled12.ipynb/checkpoints",
        "/o/kubernetes-sigs/k8s-e2e-i18n-a11y/postgresqlconfiguration",
    ],
)
def test_names_ids_and_slugs_stay(path):
    assert mask_path(path) == path


@pytest.mark.parametrize(
    ("path", "masked"),
    [
        ("/reset/MQ/c7k2ab-5f1e0c9d8b7a6f5e4d3c2b1a0f9e8d7c/", f"/reset/MQ/{MASK}/"),
        ("/t/eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk", f"/t/{MASK}"),
        ("/cal/5f1e0c9d8b7a6f5e.ics", f"/cal/{MASK}.ics"),
        ("/cart;jsessionid=abc/view", f"/cart;{MASK}/view"),
        ("/search?q=private#part", "/search"),
    ],
)
def test_tokens_and_queries_go(path, masked):
    assert mask_path(path) == masked


def test_a_url_keeps_its_site_and_loses_its_credentials():
    site = "5f1e0c9d8b7a6f5e.app.test:8443"
    assert mask_url(f"https://me:pw@{site}/a/5f1e0c9d8b7a6f5e?b=c") == f"https://{site}/a/{MASK}"
    assert mask_url(f"{site}/a") == f"{site}/a"


def drawn(alphabet, length):
    return lambda source: "".join(source.choices(alphabet, k=length))


@pytest.mark.threat("token-in-log")
@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda source: source.randbytes(8).hex(), 0.998),
        (lambda source: source.randbytes(20).hex(), 1),
        (lambda source: str(uuid.UUID(bytes=source.randbytes(16))), 1),
        (lambda source: base64.urlsafe_b64encode(source.randbytes(32)).decode().rstrip("="), 1),
        (lambda source: base64.urlsafe_b64encode(source.randbytes(16)).decode().rstrip("="), 0.99),
        (drawn(string.ascii_letters + string.digits, 16), 0.998),
        (drawn(string.ascii_letters + string.digits, 24), 0.998),
        (drawn(string.ascii_lowercase + string.digits, 32), 0.998),
        (drawn(string.ascii_uppercase + "234567", 26), 0.998),
        (drawn(string.ascii_lowercase, 32), 1),
        (drawn(string.ascii_lowercase + string.digits, 20), 0.995),
        (drawn(string.ascii_lowercase + string.digits, 16), 0.995),
        (drawn(string.ascii_lowercase, 16), 0.97),
    ],
)
def test_random_tokens_are_masked(make, share):
    source = random.Random(1)
    assert sum(mask_path(make(source)) == MASK for _ in range(1000)) >= share * 1000
