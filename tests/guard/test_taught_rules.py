"""A lasting rule reaches the runs that it belongs to, and no other."""

import pytest

from browser_runner.store import taught_rules
from tests.support.state import cookie, write_state
from tests.support.stores import sqlite_store  # noqa: F401
from tests.support.waiting import wait_until

POSTS = """
import sys, urllib.error, urllib.request

for path in sys.argv[2:]:
    try:
        print(urllib.request.urlopen(sys.argv[1] + path, None if path == "pause" else b"text=a").status)
    except urllib.error.HTTPError as error:
        print(error.code)
"""


@pytest.mark.threat("lasting-write")
def test_lasting_rules_keep_to_their_session_policy_and_actor(runner, site, tmp_path, sqlite_store):  # noqa: F811
    app = site()
    state = write_state(tmp_path / "state.json", {"cookies": [cookie(app.host, "sid", "x" * 20)], "origins": []})
    runner("session", "import", "app", state, "--site", app, "--shared").check()

    def start(*paths, options=()):
        return runner.start_job(POSTS, "--session", "app", *options, args=[app.url("/"), *paths])

    teaching = start("list/1", "list/2", "note/1", "note/2", "ping", options=["--approvals", "queue"])
    for command, *options in (["approve", "--as", "read"], ["approve"], ["deny"]):
        [question] = wait_until(lambda: runner("approvals", "--json").json, 120, interval=0.2)
        runner(command, question["id"], "--like", "always", *options).check()
    result = teaching.wait().check()
    assert result.stdout.split() == ["200"] * 4 + ["403"]
    logged = [(event["like"], event["rule"]["tier"]) for event in result.events if event["action"] == "rule.taught"]
    assert logged == [("always", "read"), ("always", "write"), ("always", "deny")]

    for options in (["--actor", "other"], ["--write", f"POST {app}/else"]):
        assert start("list/3", "note/3", options=options).wait().check(3).stdout.split() == ["200", "403"]
    assert app.seen("/note/3") == []

    app.route("/pause", lambda request: str(taught_rules.forget(sqlite_store, "app", 2).number))
    result = start("note/4", "pause", "note/5").wait().check(3)
    assert (result.stdout.split(), app.seen("/note/5")) == (["200", "200", "403"], [])
    assert [event["numbers"] for event in result.events if event["action"] == "rules.loaded"] == [[1, 2, 3], [1, 3]]
