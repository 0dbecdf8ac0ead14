import json
import stat
import subprocess
from datetime import datetime

import pytest

from browser_runner.audit.reading import read_events
from browser_runner.sessions.manage import Sessions
from browser_runner.sessions.vault import Vault
from browser_runner.settings import load_settings
from browser_runner.store.database import Store
from browser_runner.store.keys import new_key
from tests.support.cli import RUNNER
from tests.support.state import cookie

SECRET = "v4lue-that-must-not-be-shown"
COOKIES = [cookie("a.example", "sid", SECRET), cookie("b.example", "key", SECRET), cookie("c.example", "ad", SECRET)]
SITES = ["--site", "a.example", "--site", "b.example"]


@pytest.fixture
def add(runner):
    return lambda *options, name="work", source=COOKIES: runner(
        "session",
        "import",
        name,
        "-",
        *SITES,
        *options,
        stdin=source if isinstance(source, str) else json.dumps(source),
    )


def events():
    with Store.open(load_settings()) as store:
        logs = store.execute("SELECT * FROM logs ORDER BY 3")
        return [event for run_id, *_ in logs for event in read_events(store, run_id)]


@pytest.mark.threat("value-shown")
def test_the_life_of_a_session_is_on_record_without_a_value(add, runner, runner_home):
    options = ["--ttl", "8h", "--shared", "--exclusive", "--account", "demo", "--readable", "key"]
    added = add(*options, "--signed-out", "/login", "--token-endpoint", "https://b.example/token").check()
    assert added.stdout.splitlines() == [
        "Stored session work for a.example, b.example. It expires in 8h.",
        "Sign-in page: /login",
        "Token endpoint: https://b.example/token",
        "Kept, shielded (jobs get stand-ins): cookie sid",
        "Kept, readable (jobs get these as they are): cookie key",
        "Dropped (another site, c.example): ad",
        "To find out whether it works: runner session check work",
    ]
    [info] = runner("session", "list", "--json").check().json
    lasts = datetime.fromisoformat(info["expires_at"]) - datetime.fromisoformat(info["saved_at"])
    assert round(lasts.total_seconds()) == 8 * 3600
    row = runner("session", "list").check().stdout.splitlines()[1]
    assert row.split() == ["work", "a.example,b.example", "demo", "-", "in", "8h", "shared,exclusive", "-"]

    runner("session", "revoke", "work", "--site", "b.example").check()
    assert runner("session", "export", "work").check().json == {"cookies": COOKIES[:1], "origins": []}
    runner("session", "revoke", "--all").check()
    runner("session", "export", "work").check(4)

    assert [(event["action"], event["site"]) for event in events()] == [
        ("session.import", "a.example,b.example"),
        ("session.revoke", "b.example"),
        ("session.export", "a.example"),
        ("session.revoke", "a.example"),
    ]
    assert "work" not in json.dumps(events())
    assert not any(SECRET.encode() in path.read_bytes() for path in runner_home.rglob("*") if path.is_file())


@pytest.mark.threat("value-shown")
def test_an_export_goes_to_a_private_file_and_never_to_a_terminal(add, runner, tmp_path):
    add(source=f"a.example\tFALSE\t/\tFALSE\t0\tu\t{SECRET}").check()
    assert SECRET not in runner.start("session", "export", "work", terminal=True).wait().check(2).stdout
    file = tmp_path / "state.json"
    with file.open("w") as output:
        subprocess.run([RUNNER, "session", "export", "work"], stdout=output, check=True)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "shielded (jobs get stand-ins): cookie u" in add(source=file.read_text()).check().stdout


@pytest.mark.threat("value-shown")
def test_what_is_shielded_stays_so_through_an_export(add, runner):
    state = {"origins": [{"origin": "https://a.example", "localStorage": {"motto": "open sesame"}}]}
    assert "as they are): localStorage motto" in add(source=state, name="plain").check().stdout
    add("--shield", "motto", source=state).check()
    copied = add(source=runner("session", "export", "work").stdout, name="copy").check()
    assert "stand-ins): localStorage motto" in copied.stdout and "Dropped" not in copied.stdout


def test_a_bad_file_keeps_the_earlier_login_and_a_good_one_says_what_changed(add, runner):
    add("--exclusive").check()
    assert "does hold: c.example" in add(source=COOKIES[2:]).check(2).stderr
    assert len(runner("session", "export", "work").json["cookies"]) == 2
    assert "had --exclusive" in add().check().stderr


def test_set_changes_options_and_keeps_the_login(add, runner):
    add("--readable", "key", "--signed-out", "/old", "--exclusive").check()
    options = ["--shield", "key", "--signed-out", "/a", "--signed-out", "/b", "--no-exclusive", "--ttl", "30d"]
    said = runner("session", "set", "work", *options, "--start-url", "https://a.example/#/inbox").check().stdout
    assert "expires in 30d" in said and "stand-ins): cookie sid, cookie key" in said
    with Store.open(load_settings()) as store:
        login, info = Vault(store).export("work"), Vault(store).info("work")
    assert (login.readable, login.signed_out_patterns, info.exclusive) == (set(), ("/a", "/b"), False)
    assert (login.start_url, login.cookies[0].value) == ("https://a.example/#/inbox", SECRET)
    assert "Sign-in page" not in runner("session", "set", "work", "--unset", "signed-out").check().stdout
    assert "--shield typo" in runner("session", "set", "work", "--shield", "typo").check().stderr
    assert "--shield typo" in add().check().stderr  # A new login under the same name shields no less.
    runner("session", "set", "other", "--shared").check(4)
    runner("session", "set", "work").check(2)


def test_taught_rules_outlive_a_new_login_and_go_with_a_revocation(add, runner):
    add().check()
    with Store.open(load_settings()) as store:
        Sessions(store, "admin").teach("work", [{"match": "POST a.example/find", "tier": "read"}])
    add().check()
    assert "a.example/find" in runner("session", "rules", "work").check().stdout
    assert "no rule 2" in runner("session", "rules", "work", "--forget", "2").check(2).stderr
    runner("session", "revoke", "work").check()
    runner("session", "rules", "work").check(4)


def test_revoking_needs_no_key_and_no_sound_record(add, runner):
    add().check()
    with Store.open(load_settings()) as store:
        store.execute("UPDATE sessions SET facts = 'damaged'")
    assert "audit log" in runner("session", "revoke", "work", env={"RUNNER_KEY": new_key()}).check().stderr
    assert runner("session", "list", "--json").check().json == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--ttl", "8"], "--ttl"),
        (["--site", "com"], "public suffix"),
        (["--signed-out", "/*"], "every page"),
        (["--token-endpoint", "https://id.example/token"], "--site id.example"),
        (["--start-url", "https://id.example/"], "--site id.example"),
        (["--shield", "a", "--readable", "a"], "both"),
    ],
)
def test_bad_options(add, options, said):
    assert said in add(*options).check(2).stderr


def test_a_name_that_the_locale_cannot_show_is_spelt_out(runner):
    source = json.dumps([cookie("a.example", "clé", SECRET)])
    added = runner("session", "import", "work", "-", *SITES[:2], stdin=source, env={"PYTHONIOENCODING": "ascii"})
    assert "cookie cl\\xe9" in added.check().stdout
