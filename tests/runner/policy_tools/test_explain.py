import json
import subprocess
import sys
import tomllib

from click.testing import CliRunner

from browser_runner.cli.policy import policy
from browser_runner.errors import InputError
from browser_runner.sessions.vault import Vault
from browser_runner.settings import load_settings
from browser_runner.store import taught_rules
from browser_runner.store.database import Store
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login

POLICY = """
allow = ["a.example.com"]
tunnel = ["t.example.com"]

[[rule]]
name = "edit"
match = "POST a.example.com/api"
fields = { action = "edit" }
tier = "write"
"""


def test_explain_gives_the_gates_decision(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)

    def explain(*words):
        result = CliRunner().invoke(policy, ["explain", "--policy", str(tmp_path / "policy.toml"), "--json", *words])
        answer = json.loads(result.stdout)
        return answer["decision"], answer["tier"], answer["reason"], answer["rule"]

    api = "https://a.example.com/api"
    assert explain("GET", api) == ("allowed", "read", "safe_method", None)
    for body in ("action=edit", '{"action": "edit"}'):
        assert explain("post", api, "--data", body) == ("allowed", "write", "rule", "edit")
    assert explain("POST", api, "--data", "action=edit", "--content-type", "text/json")[0] == "ask"
    assert explain("POST", api, "--data", "action=edit", "-H", "Origin: https://example.org")[2] == "tripwire"
    assert explain("WS", api) == explain("GET", "wss://a.example.com/api") == ("ask", "high", "no_rule", None)
    assert explain("GET", "https://b.example.com") == ("denied", "deny", "site_not_allowed", None)
    assert explain("GET", "https://t.example.com")[:3] == ("allowed", "read", "tunnel")
    assert explain("GET", "http://t.example.com")[0] == "denied"


def test_a_url_without_its_scheme_is_bad_input():
    error = CliRunner().invoke(policy, ["explain", "GET", "example.com/x"]).exception
    assert isinstance(error, InputError)
    assert "https://example.com/page" in str(error)


def test_explain_prints_the_way_to_allow_and_imports_nothing_heavy():
    script = "import sys; from browser_runner.cli import runner; runner(standalone_mode=False); print(*sys.modules)"
    words = ["policy", "explain", "--allow", "a.example.com", "POST", "https://a.example.com/issues/7/star"]
    output = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True).stdout
    assert output.startswith("ask: no rule covers this request\n")
    assert "--write 'POST a.example.com/issues/*/star'" in output
    assert not {"docker", "mitmproxy", "pydantic", "graphql", "peewee", "asyncio"} & set(output.split())


def _explain(*words):
    return json.loads(CliRunner().invoke(policy, ["explain", "--json", *words], catch_exceptions=False).stdout)


def test_explain_says_what_becomes_of_a_websockets_messages():
    socket = ["--allow", "a.example.com", "WS", "https://a.example.com/events"]
    listening = _explain("--read", "WS a.example.com/events", *socket)
    assert "every message from the page is dropped" in listening["why"]
    dropped = _explain("--read", "WS a.example.com/events", *socket, "--data", '{"type":"filter","for":"private"}')
    assert (dropped["decision"], dropped["reason"]) == ("denied", "message_not_admitted")
    assert tomllib.loads(dropped["hint"]) == {"send": ['{"type":"filter"*']}
    assert "passes unjudged" in _explain("--write", "WS a.example.com/events", *socket)["why"]


def test_explain_knows_a_sessions_taught_rules_and_that_it_is_a_grant():
    login = Login((Site.parse("a.example.com"),))
    with Store.open(load_settings()) as store:
        for name in ("own", "lent"):
            Vault(store).save(name, login, ttl=3600, granted=name == "lent")
        taught_rules.add(store, "own", [{"match": "POST a.example.com/find", "tier": "read", "exact": True}], "ann")

    def reason(session, path):
        words = ["--session", session, "--write", "POST a.example.com/notes", "POST", f"https://a.example.com{path}"]
        return _explain(*words)["reason"]

    assert [reason("own", "/find"), reason("own", "/notes")] == ["taught", "rule"]
    assert [reason("lent", "/find"), reason("lent", "/notes")] == ["no_rule", "granted_session"]
