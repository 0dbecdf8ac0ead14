"""Who may ask what. None of these requests starts a run."""

import socket

import pytest
from websockets import InvalidStatus
from websockets.sync.client import connect

from tests.support.waiting import wait_until

pytestmark = pytest.mark.container

RUN = "/v1/runs/0123456789ab"
APPROVER_ONLY = [
    ("GET", "/v1/approvals"),
    ("POST", "/v1/approvals/0123456789ab/approve"),
    ("GET", "/v1/runs"),
    ("GET", "/v1/sessions"),
    ("PUT", "/v1/sessions/app?site=a.test"),
    ("DELETE", "/v1/sessions/app"),
]


@pytest.mark.threat("service-access")
def test_every_route_needs_a_token(service):
    description = service.anonymous.get("/openapi.json").json()
    assert "source" in description["components"]["schemas"]["RunRequest"]["properties"]
    routes = [(method, path) for path, methods in description["paths"].items() for method in methods]
    assert len(routes) > 15
    for method, path in routes:
        path = path.replace("{answer}", "approve").replace("{run_id}", "0123456789ab")
        for token in (None, "Bearer wrong", f"Bearer {service.token[:-1]}", f"Basic {service.token}", b"Bearer \xff"):
            response = service.anonymous.request(method, path, headers={"authorization": token} if token else {})
            assert response.status_code == (200 if path == "/healthz" else 401), (method, path)


@pytest.mark.threat("client-approves")
def test_neither_token_does_the_others_work(service):
    for method, path in APPROVER_ONLY:
        assert service.client.request(method, path).status_code == 403, path
    assert service.approver.post("/v1/runs", json={"policy": "plain"}).status_code == 403
    assert "app" in [session["name"] for session in service.approver.get("/v1/sessions").json()]


@pytest.mark.threat("service-csrf")
@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:9", None, 200),
        ("[::1]:9", "http://[::1]:9", 200),
        ("runner:8420", "http://runner:8420", 200),
        ("runner.test", "https://runner.test", 200),
        ("127.0.0.1:9", "https://runner.test", 200),
        ("rebound.test", None, 403),
        ("rebound.test", "http://rebound.test", 403),
        ("rebound.test@127.0.0.1", None, 403),
        ("runner.test", "http://runner.test", 403),
        ("127.0.0.1:9", "http://127.0.0.1:10", 403),
        ("127.0.0.1:9", "null", 403),
    ],
)
def test_host_and_origin(service, host, origin, status):
    headers = {"host": host} | ({"origin": origin} if origin else {})
    assert service.client.get("/v1/policies", headers=headers).status_code == status


@pytest.mark.threat("service-csrf")
def test_websockets_are_checked_too(service):
    for origin, status in ((None, 404), ("http://page.test", 403)):
        with pytest.raises(InvalidStatus) as refusal:
            connect(f"ws{service.url.removeprefix('http')}{RUN}/cdp/guess", origin=origin)
        assert refusal.value.response.status_code == status


@pytest.mark.threat("policy-widening")
def test_a_client_can_only_narrow(service, world):
    before = len(service.approver.get("/v1/runs?recent=1000").json())
    added = {"write": ["POST a.test/x"], "secret": ["HOME=a.test"], "image": "x", "resolve": ["a.test=127.0.0.1"]}
    added |= {"private": ["a.test"], "assets": ["a.test"], "state": "{}", "inputs": ["/tmp"], "out": "/tmp"}
    added |= {"actor": "admin", "save_storage": True, "ca_file": "x", "work": "mcp"}
    wider = {"allow": [world.wiki.name], "session": "app", "timeout": 601, "approval_timeout": 301}
    for name, value in (added | wider).items():
        response = service.client.post("/v1/runs", json={"policy": "plain", "command": ["true"], name: value})
        assert (response.status_code, response.json()["exit_code"]) == (400, 2), name
        assert "can only narrow" in response.text
    for policy in (None, str(service.folder / "work.toml"), "../work"):
        assert "Name one of: work, plain" in service.client.post("/v1/runs", json={"policy": policy}).text
    assert len(service.approver.get("/v1/runs?recent=1000").json()) == before


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{", "Invalid JSON"),
        (b"[" * 100_000, "Invalid JSON"),
        (b'{"policy": "plain", "approvals": "ask"}', "approvals: "),
        (b'{"policy": "plain", "source": "def run(:"}', "job.py, line 1: SyntaxError"),
        (b'{"policy": "plain", "source": "", "command": ["true"]}', "not both"),
        (b'{"policy": "plain", "command": ["true"], "env": {"A=": "secret"}}', "env: a name"),
        (b'{"policy": {"allow": ["a.test"]}}', "policy: "),
    ],
    ids=range(7),
)
def test_bad_requests_say_what_is_wrong(service, body, message):
    response = service.client.post("/v1/runs", content=body)
    assert response.status_code == 400
    assert message in response.json()["error"]


@pytest.mark.parametrize("names", [["../x"], ["/etc/x"], ["a", "a"], ["a", "a/b"]])
def test_input_files_have_plain_names(service, names):
    files = [("in", (name, b"data")) for name in names]
    response = service.client.post("/v1/runs", data={"run": '{"policy": "plain"}'}, files=files)
    assert response.status_code == 400
    assert "Rename" in response.text
    wait_until(lambda: not list(service.folder.glob("runner-home/run-inputs/*")))


def test_a_large_body_is_refused_before_it_is_sent(service):
    head = f"POST /v1/runs HTTP/1.1\r\nhost: localhost\r\ncontent-length: {10**9}\r\nauthorization: Bearer "
    for token, status in ((service.token, b" 413 "), ("wrong", b" 401 ")):
        with socket.create_connection(("127.0.0.1", service.client.base_url.port), timeout=20) as connection:
            connection.sendall(f"{head}{token}\r\n\r\n".encode())
            assert status in connection.recv(100)


def test_sessions_are_imported_listed_and_revoked_without_showing_a_value(service, world):
    stored = world.sign_in(service, "second")
    listed = service.approver.get("/v1/sessions")
    assert "sid" in stored.json()["report"]
    assert {"app", "second"} <= {session["name"] for session in listed.json()}
    assert world.login not in stored.text + listed.text
    assert service.approver.put("/v1/sessions/x", params={"site": "com"}, content="{}").status_code == 400
    assert service.approver.put("/v1/sessions/x", params={"site": "a.test"}, content="").status_code == 400
    assert service.approver.delete("/v1/sessions/second").status_code == 204
    assert "second" not in service.approver.get("/v1/sessions").text
