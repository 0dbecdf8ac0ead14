"""A nightly job on Roundcube, which answers a dead session with its sign-in form, at any address and with a 200."""

import base64
import sqlite3
from contextlib import closing

SCRIPT = """
    import os

    def run(page):
        page.fill("#rcmloginuser", os.environ["MAIL_USER"])
        page.fill("#rcmloginpwd", os.environ["MAIL_PASSWORD"])
        page.click("#rcmloginsubmit")
"""
JOB = """
    import sys

    def run(page):
        page.goto(sys.argv[1])
        page.wait_for_selector("#messagelist tr.message, #rcmloginuser")
        return page.locator("#messagelist td.subject span.subject").all_inner_texts()
"""


def delete_sessions(roundcube):
    with closing(sqlite3.connect(roundcube.data / "rc.db")) as database, database:
        database.execute("DELETE FROM session")


def signed_in_sessions(roundcube):
    """Roundcube keeps a row for each visitor too."""
    with closing(sqlite3.connect(roundcube.data / "rc.db")) as database:
        return sum(b"user_id|" in base64.b64decode(row) for (row,) in database.execute("SELECT vars FROM session"))


def test_four_runs_survive_a_deleted_session_by_one_sign_in(runner, roundcube, tmp_path, site):
    (tmp_path / "mail.env").write_text(f"MAIL_USER={roundcube.username}\nMAIL_PASSWORD={roundcube.password}\n")
    options = ["--script", runner.job(SCRIPT), "--credentials", "cat mail.env"]
    assert "Session mail works" in runner("session", "login", "mail", roundcube.url("/"), *options).check().stdout
    chat = site()

    def start():
        inbox, env = roundcube.url("/?_task=mail&_mbox=INBOX"), {"RUNNER_WEBHOOK": chat.direct_url("/hook")}
        return runner.start_job(JOB, "--session", "mail", args=[inbox], env=env)

    subjects = start().wait().check().value
    assert "Printer shows error 0" in subjects

    delete_sessions(roundcube)
    runs = [start() for _ in range(4)]
    ended = [run.wait(300).check() for run in runs]
    assert [each.value for each in ended] == [subjects] * 4, "\n".join(map(str, ended))
    assert signed_in_sessions(roundcube) == 1
    assert not runner("session", "list", "--json").json[0]["signed_out"]

    runner("session", "set", "mail", "--unset", "script").check()
    delete_sessions(roundcube)
    assert start().wait().check(4).stdout == ""
    assert runner("session", "list", "--json").json[0]["signed_out"]
    assert [request.json["runner"]["needs_a_person"] for request in chat.requests] == [False, True]


def test_an_imported_login_that_has_ended_exits_4(runner, roundcube, state_file):
    dead = state_file(
        roundcube, cookies={"roundcube_sessid": "k3j4h5g6f7d8s9a0q1w2e3r4t5", "roundcube_sessauth": "x" * 37}
    )
    runner("session", "import", "mail", dead, "--site", roundcube).check()
    assert runner.run_job(JOB, "--session", "mail", args=[roundcube.url("/?_task=mail")]).check(4).stdout == ""
    assert runner("session", "check", "mail", "--json").check(4).json["signed_in"] is False
