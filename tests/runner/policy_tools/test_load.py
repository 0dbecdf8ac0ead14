import json

import pytest

from browser_runner.errors import InputError
from browser_runner.policy_tools.load import read_policy
from browser_runner_proxy.policy.schema import policy_from_table, policy_to_table
from browser_runner_proxy.policy.sites import Site

FULL = """
actor = "triager"
task = "Label issues in the café"
session = "gitea"
allow = ["git.example.com", "localhost:3000", "http://app:80"]
assets = ["*.examplecdn.com"]
private = ["git.example.com"]
tunnel = ["challenges.example.org"]
tools = ["browser_evaluate"]

[[rule]]
name = "comment"
match = "POST|PUT git.example.com/*/*/issues/*/comments"
fields = { action = ["edit", "new"], "a.b" = 1 }
tier = "write"
max = 0
uploads = true
despite = ["cross-site"]
undo = { request = "POST /{1}/{2}/comments/{json.id}/delete", form = {}, csrf = { cookie = "c", header = "X-C" } }

[[rule]]
match = "POST https://git.example.com/graphql"
graphql = "mutation addComment"
tier = "write"
undo = { job = "undo.py", args = ["{json.data.id}"] }

[[rule]]
match = "WS git.example.com/events"
send = ['{"type":"ping"*']
tier = "read"
"""
RULE = 'allow = ["a.com"]\n[[rule]]\n'
WRITE = RULE + 'match = "POST a.com/*"\ntier = "write"\n'


def load_policy(file, **flags):
    return read_policy(file, **flags).finish()


@pytest.fixture
def file(tmp_path):
    (tmp_path / "undo.py").touch()

    def write(text):
        (tmp_path / "policy.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "policy.toml"

    return write


def test_a_policy_survives_the_trip_to_another_process(file, tmp_path):
    policy = load_policy(file(FULL), allow=["b.com"], write=["POST b.com/x"], read=["post b.com/search"])
    assert policy_from_table(json.loads(json.dumps(policy_to_table(policy)))) == policy
    assert [rule.tier for rule in policy.rules] == ["write", "write", "read", "read", "write"]
    assert policy.rules[1].undo.job == str(tmp_path / "undo.py")


def test_a_file_saved_on_windows_reads_the_same(file):
    assert load_policy(file("\ufeff" + FULL.replace("\n", "\r\n"))) == load_policy(file(FULL))


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ('alow = ["a.com"]', ["alow: unknown key", '"allow"']),
        ('allow = ["a.com", "com"]', ["allow[1]", "public suffix", '"github.com"']),
        ("allow = [1]", ["allow: must be a list", "For example: allow ="]),
        ('private = ["*"]', ["private[0]", "Name each site"]),
        ("allow = [a.com]", ["not valid TOML", "line 1"]),
        ("allow = [“a.com”]", ["curly quotes"]),
        ('allow\u00a0= ["a.com"]', ["U+00A0"]),
        ('allow = ["a.com"]'.encode("utf-16"), ["UTF-8"]),
        ("a = " + "[" * 5000, ["nested"]),
        ("#" * 3_000_000, ["2 MiB"]),
        ('[rule]\nmatch = "POST a.com/"', ["[[rule]]"]),
        ("[[rules]]", ['"rule"']),
        (WRITE + 'assets = ["b.com"]', ["rule[0].assets", "above every [[rule]]"]),
        (WRITE + "upload = true", ["rule[0].upload", '"uploads"']),
        (RULE + 'match = "POST a.com/"', ["rule[0].tier: is missing", 'tier = "write"']),
        (RULE + 'match = "POST a.com/"\ntier = "wirte"', ["rule[0].tier", 'Did you mean "write"']),
        (RULE + 'match = "a.com/x"', ["rule[0].match", "needs a method"]),
        (RULE + 'match = "POST /x"', ["a site with a path"]),
        (RULE + 'match = "PSOT a.com/x"', ['Did you mean "POST"']),
        (RULE + 'match = "POST a.com"', ['"POST a.com/**"']),
        (RULE + 'match = "POST a.com/x?do=y"', ["fields ="]),
        (RULE + 'match = "POST a.com/x/{id}"', ["Write *"]),
        (RULE + 'match = "POST a.com/x**"', ["whole segment"]),
        (RULE + 'match = "POST b.com/x"\ntier = "deny"', ["rule[0].match", "not an allowed site", "--allow"]),
        (RULE + 'match = "POST a.com:8443/x"\ntier = "write"', ["not an allowed site"]),
        (RULE + 'match = "POST a.com/x"\ntier = "high"\nmax = 1', ["rule[0].max", "no effect"]),
        ('tunnel = ["a.com"]\n' + WRITE, ["overlaps a tunnel"]),
        (WRITE + 'max = "20"', ["whole number", "max = 20"]),
        (WRITE + "max = true", ["whole number"]),
        (WRITE + "fields = { a = 1.5 }", ["in quotes"]),
        (WRITE + 'fields = { to = { email = "*@a.com" } }', ['Did you mean "emails"', '"to.email"']),
        (WRITE + 'fields = { to = { emails = ["a.com"] } }', ["one address", "*@client.example"]),
        (WRITE + 'fields = { amount = { max = "100" } }', ["without quotes", "max = 100"]),
        (WRITE + "fields = { amount = { min = 1 } }", ["needs a max"]),
        (WRITE + "fields = { a = { absent = false } }", ['write "*"']),
        (WRITE + "fields = { a = { max = 1, most = 2 } }", ['"most" is not one of']),
        (WRITE + 'graphql = "addComment"', ["must start with query"]),
        (WRITE + 'send = ["x"]', ["starts with WS"]),
        (WRITE + 'despite = ["pasword"]', ['"password"']),
        (WRITE + 'undo = "DELETE /x/{2}"', ["rule[0].undo.request", "1 wildcard"]),
        (WRITE + 'undo = "DELETE /x/{id}"', ["{json.NAME}"]),
        (WRITE + 'undo = "DELETE b.com/x"', ["use a job"]),
        (WRITE + 'undo = "DELETE /x/{field.password}"', ["secret"]),
        (WRITE + 'undo = "missing.py"', ["rule[0].undo.job", "no file"]),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_bad_policy_names_the_file_the_key_and_the_cure(file, text, parts):
    with pytest.raises(InputError) as error:
        load_policy(file(text))
    assert [part for part in ["policy.toml: ", *parts] if part not in str(error.value)] == []


def test_a_missing_file_and_bad_flags(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        load_policy(tmp_path / "none.toml")
    with pytest.raises(InputError, match=r"--allow: .*public suffix"):
        load_policy(None, allow=["co.uk"])
    with pytest.raises(InputError, match=r"--write 'POST a\.com/x'.*not an allowed site"):
        load_policy(None, write=["POST a.com/x"])


def test_a_files_allow_narrows_a_session_and_a_flag_adds_to_it(file):
    a, b, c = map(Site.parse, ["a.com", "b.com", "c.com"])
    assert set(read_policy(None, allow=["c.com"]).finish(session_sites=[a, b]).allow) == {a, b, c}
    assert set(read_policy(file(WRITE)).finish(session_sites=[a, b], extra_sites=[c]).allow) == {a, c}


@pytest.mark.threat("tunnel-fronting")
def test_a_login_is_refused_beside_the_open_web_or_on_a_tunnel(file):
    assert load_policy(None, allow=["*"]).allow[0].is_everything
    for flags in ({"allow": ["*"]}, {"assets": ["*"]}):
        with pytest.raises(InputError, match="every site"):
            read_policy(None, **flags).finish(has_login=True)
    tunnel = read_policy(file('tunnel = ["*.a.com"]'))
    assert tunnel.finish(session_sites=[Site.parse("a.com")]).tunnel
    with pytest.raises(InputError, match="can never carry"):
        tunnel.finish(extra_sites=[Site.parse("api.a.com")])
