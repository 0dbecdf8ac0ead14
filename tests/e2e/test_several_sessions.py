"""Two logins in one run: each goes only to its own sites, and has its own rules and its own end."""

import json

import pytest

from browser_runner import Job, Reply
from browser_runner import run_job as run_in_python
from tests.support.service import running_service
from tests.support.site import Response

VISIT = """
import json, sys
def run(page):
    seen = []
    for url, options in json.loads(sys.argv[1]):
        page.goto(url.rsplit("/", 1)[0] + "/")
        send = '''([url, options]) => fetch(url, {...options, headers: {Authorization: `Bearer ${localStorage.token}`}})
            .then(reply => reply.status)'''
        seen.append([page.evaluate(send, [url, options]), page.evaluate("localStorage.token")])
    return seen
"""
POST = {"method": "POST"}


@pytest.fixture
def apps(runner, site, state_file):
    apps = {"mail": site(), "git": site()}
    for name, app in apps.items():
        state = state_file(app, cookies={"sid": cookie(name)}, local_storage={"token": token(name)})
        runner("session", "import", name, state, "--site", app).check()
    return apps.values()


def cookie(name):
    return f"{name}-cookie-Zq8vK2mXw9Lr4Tn7"


def token(name):
    return f"{name}-token-Bc5Hd3JfZq8vK2mXw9"


def steps(*each):
    return [json.dumps(each)]


@pytest.mark.threat("login-crossover")
def test_each_site_gets_its_own_login_by_flag_policy_and_service(runner, apps, tmp_path):
    mail, git = apps
    args = steps([mail.url("/api"), {}], [git.url("/api"), {}])
    (tmp_path / "both.toml").write_text('session = ["mail", "git"]')
    results = [runner.run_job(VISIT, "--session", "mail", "--session", "git", args=args).check()]
    with running_service(runner, "--pool", "0", "--policy", "both.toml") as service:
        assert (
            "can only narrow" in runner.run_job(VISIT, "--session", "git", args=args, env=service.env).check(2).stderr
        )
        results.append(runner.run_job(VISIT, args=args, env=service.env).check())
    for name, app in (("mail", mail), ("git", git)):
        sent = {(request.cookies["sid"], request.headers["authorization"]) for request in app.seen("/api")}
        assert (len(app.seen("/api")), sent) == (2, {(cookie(name), f"Bearer {token(name)}")})
        assert all(token(name) not in result.stdout for result in results)
    assert runner("ps", "--all", "--json").check().json[0]["session"] == "mail, git"


@pytest.mark.threat("login-crossover")
def test_one_logins_stand_in_opens_nothing_at_the_others_site(run_job, apps):
    mail, git = apps
    job = """
        import sys
        def run(page):
            page.goto(sys.argv[1])
            headers = {"Authorization": "Bearer " + page.evaluate("localStorage.token")}
            return [page.request.fetch(sys.argv[2], method=each, headers=headers).status for each in ("GET", "POST")]
    """
    options = ["--session", "mail", "--session", "git", "--write", f"POST {git}/api"]
    assert run_job(job, *options, args=[mail.url("/"), git.url("/api")]).check(3).json == [200, 403]
    [request] = git.seen("/api")
    assert token("mail") not in request.headers["authorization"]


def test_a_question_names_what_was_read_and_teaches_its_own_session(runner, apps):
    mail, git = apps
    asked = []

    def teach(question):
        asked.append((question.session, question.account))
        return Reply(True, "test", "always", "read")

    args = steps([mail.url("/api"), {}], [git.url("/search"), POST])
    run_in_python(Job.from_source(VISIT), args, session=["mail", "git"], approver=teach)
    assert asked == [("git", "session git; the run has also read session mail")]
    assert ["/search" in runner("session", "rules", name).check().stdout for name in ("mail", "git")] == [False, True]


def test_the_session_that_has_ended_is_the_one_that_is_marked(runner, apps):
    mail, git = apps
    runner("session", "set", "git", "--signed-out", "/login").check()
    git.route("/", Response(status=302, headers={"location": "/login"}))
    args = steps([mail.url("/api"), {}], [git.url("/api"), {}])
    assert "session git" in runner.run_job(VISIT, "--session", "mail", "--session", "git", args=args).check(4).stderr
    listed = runner("session", "list", "--json").check().json
    assert [each["name"] for each in listed if each["signed_out_at"]] == ["git"]


@pytest.mark.threat("login-crossover")
def test_sessions_that_cannot_be_kept_apart_are_refused(runner, apps, site, state_file):
    mail, git = apps
    runner("session", "import", "again", state_file(mail, cookies={"sid": cookie("again")}), "--site", mail).check()
    same_host = site(mail.host)
    state = state_file(same_host, cookies={"sid": cookie("port")})
    runner("session", "import", "port", state, "--site", same_host).check()
    for options, message in (
        (["--session", "again"], f"are both logins for {mail}"),
        (["--session", "port"], "each have a cookie 'sid'"),
        (["--session", "git", "--write", "POST */notes"], "Name its site"),
    ):
        assert message in runner.run_job(VISIT, "--session", "mail", *options).check(2).stderr
    assert mail.connections + git.connections == 0
