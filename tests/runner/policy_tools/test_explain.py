import json
import subprocess
import sys

from click.testing import CliRunner

from browser_runner.cli.policy import policy
from browser_runner.errors import InputError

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
