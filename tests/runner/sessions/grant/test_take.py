"""Grants from a profile that Chromium wrote, and still has open, with its key in a real keyring."""

import json
import shutil
import signal
import sqlite3
import stat
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.desktop import Desktop
from tests.support.site import Site
from tests.support.waiting import wait_until

SECRET = "session-of-the-daily-browser"
# Chromium saves cookies every 30 seconds, or after 512 changes.
CHURN = "<script>for (let i = 0; i < 600; i++) document.cookie = `n=${i}; max-age=${i % 2 ? 0 : 99}`</script>"


@pytest.fixture(scope="module")
def daily(tmp_path_factory):
    with Desktop(tmp_path_factory.mktemp("desktop")) as desktop, closing(Site("git.acme.localhost")) as app:
        desktop.start_keyring()
        cookies = [f"sid={SECRET}; HttpOnly", "team=blue; Domain=acme.localhost; Max-Age=999"]
        bank = f"http://bank.localhost:{app.port}/bank"
        app.route("/start", "", status=302, headers=[("location", bank), *(("set-cookie", each) for each in cookies)])
        app.route("/bank", CHURN, headers={"set-cookie": "bank_session=money; Max-Age=999"})

        data = desktop.home / ".config/chromium"
        (data / "Default").mkdir(parents=True)
        (data / "Local State").write_text(json.dumps({"profile": {"last_used": "Profile 2"}}))
        desktop.start(desktop.chromium, "--no-sandbox", "--no-first-run", app.url("/start"))
        database = data / "Profile 2/Cookies"
        wait_until(lambda: database.exists() and b"bank_session" in database.read_bytes(), 120)
        desktop.run("xdg-settings", "set", "default-web-browser", "chromium.desktop")
        yield SimpleNamespace(desktop=desktop, app=app, database=database)


@pytest.fixture
def grant(runner, daily, tmp_path):
    """`before` is shell code that runs just ahead of the decrypting browser, with its folder in $folder."""

    def grant(*options, site=daily.app, before="", env=None, start=runner):
        hook = tmp_path / "before.sh"
        find = 'for each; do case "$each" in --user-data-dir=*) folder=${each#*=};; esac; done'
        hook.write_text(f'{find}\ncp -a "$folder" {tmp_path}/opened\n{before}\n')
        env = daily.desktop.env | {"BEFORE_CHROMIUM": str(hook)} | (env or {})
        return start("session", "grant", "mine", "--site", site, *options, env=env)

    yield grant
    wait_until(lambda: not any(daily.desktop.temporary.glob("runner-grant-*")))


@pytest.mark.threat("grant-profile")
def test_one_site_is_taken_and_the_browser_sees_no_other(grant, daily, runner, tmp_path, site):
    bait, netlog = site(), tmp_path / "netlog.json"
    # The browser is given an image that the test's own resolver rules would let it reach. Not a page: the error page
    # for a name that does not resolve would ask public DNS servers, were the product's guard against that to break.
    (tmp_path / "bait.html").write_text(f"<img src={bait.url('/')}>")
    flags_only = 'for each; do shift; [ "$each" = about:blank ] || set -- "$@" "$each"; done'
    result = grant(before=f'{flags_only}; set -- "$@" --log-net-log={netlog} {tmp_path}/bait.html').check()

    exported = runner("session", "export", "mine").check().json["cookies"]
    assert {each["name"]: each["value"] for each in exported} == {"sid": SECRET, "team": "blue"}
    assert [each["name"] for each in exported if each["expires"] == -1] == ["sid"]
    assert "Profile 2" in result.stdout
    assert "parent domain acme.localhost" in result.stderr
    assert SECRET not in result.stdout + result.stderr
    [listed] = runner("session", "list", "--json").json
    assert (listed["granted"], listed["unattended"]) == (True, False)

    opened = tmp_path / "opened"
    assert stat.S_IMODE(opened.stat().st_mode) == 0o700
    files = {str(path.relative_to(opened)): path.read_bytes() for path in opened.rglob("*") if path.is_file()}
    assert set(files) == {"Local State", "Default/Cookies", "Default/Preferences"}
    assert b"bank" not in files["Default/Cookies"]
    assert b"sidv11" in files["Default/Cookies"]  # Sealed with the keyring's key.
    assert b"bank_session" in daily.database.read_bytes()

    log = json.loads(netlog.read_text())
    names = {number: name for name, number in log["constants"]["logEventTypes"].items()}
    happened = {names[event["type"]] for event in log["events"]}
    assert bait.url("/") in {event.get("params", {}).get("url") for event in log["events"]}
    assert not happened & {"SOCKET_ALIVE", "TCP_CONNECT", "UDP_CONNECT", "HOST_RESOLVER_MANAGER_REQUEST"}
    assert bait.connections == 0


@pytest.mark.container
@pytest.mark.threat("unwatched-grant")
def test_a_run_uses_a_grant_only_when_somebody_can_be_asked(daily, run_job):
    job = f"def run(page): page.goto('{daily.app.url('/private')}')"
    run_job(job, "--grant", daily.app, env=daily.desktop.env).check(2)
    assert daily.app.seen("/private") == []
    run_job(job, "--grant", daily.app, "--approvals", "queue", env=daily.desktop.env).check()
    [request] = daily.app.seen("/private")
    assert request.cookies["sid"] == SECRET
    assert "Headless" not in request.headers["user-agent"]


@pytest.mark.container
@pytest.mark.threat("unwatched-grant")
def test_an_unattended_grant_reads_with_nobody_there_but_its_writes_still_ask(grant, daily, runner, run_job):
    job = f"""
        def run(page):
            page.goto("{daily.app.url("/unattended")}")
            return page.evaluate("fetch('/note', {{method: 'POST'}}).then(reply => reply.status)")
    """
    options = ["--session", "mine", "--write", f"POST {daily.app}/note"]
    grant().check()
    assert "--unattended" in run_job(job, *options).check(2).stderr
    assert daily.app.seen("/unattended") == []

    grant("--unattended").check()
    refused = run_job(job, *options).check(3)
    assert (refused.value, refused.requests[-1]["asked_because"]) == (403, "granted_session")
    assert (daily.app.seen("/unattended")[0].cookies["sid"], daily.app.seen("/note")) == (SECRET, [])

    running = runner.start_job(job, *options, "--approvals", "queue")
    [question] = wait_until(lambda: runner("approvals", "--json").json, timeout=120)
    assert daily.app.seen("/note") == []
    runner("approve", question["id"]).check()
    assert (running.wait().check().value, len(daily.app.seen("/note"))) == (200, 1)


def test_without_the_keyring_nothing_is_stored(grant, runner):
    result = grant(env={"DBUS_SESSION_BUS_ADDRESS": "disabled:"}).check(2)
    assert "None of the 2 cookies" in result.stderr
    assert runner("session", "list", "--json").json == []


@pytest.mark.threat("grant-profile")
def test_the_copy_is_removed_even_after_a_kill(grant, daily, runner, tmp_path):
    hang = tmp_path / "hang"
    before = f"touch {hang}; while [ -e {hang} ] && kill -0 $PPID; do sleep 0.1; done; exit"
    command = grant(before=before, start=runner.start)
    wait_until(hang.exists)
    assert any(daily.desktop.temporary.glob("runner-grant-*"))
    command.signal(signal.SIGKILL)
    hang.unlink()


def test_refusals_start_no_browser(grant, daily, tmp_path):
    def refusal(*options, **keywords):
        return grant(*options, **keywords).check(2).stderr

    assert "no cookie for other.localhost" in refusal(site="other.localhost")
    assert "not a browser or channel" in refusal("--browser", "chrome-canary")
    assert "no cookie database" in refusal("--profile", daily.database.parent.with_name("Default"))
    changed = Path(shutil.copy(daily.database, tmp_path))
    with closing(sqlite3.connect(changed, autocommit=True)) as database:
        database.execute("CREATE TRIGGER keep BEFORE DELETE ON cookies BEGIN SELECT RAISE(IGNORE); END")
    assert "cannot remove the other sites' cookies" in refusal("--profile", tmp_path)
    assert not (tmp_path / "opened").exists()
