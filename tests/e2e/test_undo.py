import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(360)

ON_GITEA = """
import sys

def run(page):
    page.context.set_default_timeout(120_000)

    def step(action):
        # A tab for each step, because Gitea moves on by itself after a write.
        tab = page.context.new_page()
        tab.goto(sys.argv[1])
        with tab.expect_response(lambda response: response.request.method == "POST"):
            action(tab)
        tab.close()

    def comment(tab):
        tab.fill("#comment-form textarea", "By the agent")
        tab.get_by_role("button", name="Comment", exact=True).click()

    def label(tab):
        menu = tab.locator(".issue-sidebar-combo[data-update-url*='/labels']")
        menu.locator(".dropdown").click()
        menu.locator(".menu .item", has_text="bug").click()
        tab.click("#issue-title-display h1")

    step(comment)
    step(label)
    step(lambda tab: tab.get_by_role("button", name="Star", exact=True).click())
    step(lambda tab: tab.click("#status-button"))
"""


def test_a_comment_a_label_and_a_star_on_gitea(runner, gitea, tmp_path):
    repository = gitea.create_repository()
    gitea.api(f"/repos/{repository}/issues/1/comments", "POST", body="Worth keeping")
    policy = tmp_path / "policy.toml"
    policy.write_text((ROOT / "examples/policies/gitea.toml").read_text().replace("git.example.com", gitea.name))
    runner("session", "import", "gitea", gitea.sign_in(), "--site", gitea.name).check()

    def found():
        places = {"/issues/1/comments": "body", "/issues/1/labels": "name", "/stargazers": "login"}
        return [item[key] for path, key in places.items() for item in gitea.api(f"/repos/{repository}{path}")]

    options = ["--policy", policy, "--session", "gitea", "--actor", "agent"]
    run_id = runner.run_job(ON_GITEA, options, args=[gitea.url(f"/{repository}/issues/1")], timeout=300).check().run_id
    plan = runner("undo", run_id, "--dry-run").check().stdout
    assert "Add --yes" in runner("undo", run_id).check(2).stderr
    declined = runner.start("undo", run_id, terminal=True)
    declined.wait_for(r"Reverse 3 of them, with session gitea\? \[y/N\]")
    declined.send("\n")
    declined.wait().check(1)
    assert found() == ["Worth keeping", "By the agent", "bug", "demo"]
    assert re.search(r"Cannot be reversed:\n  4\. POST \S+/issues/1/comments\n", plan), plan

    accepted = runner.start("undo", run_id, "--audit", "undo.jsonl", terminal=True)
    accepted.wait_for(r"\[y/N\]")
    accepted.send("y\n")
    undone = accepted.wait().check()

    assert found() == ["Worth keeping"]
    sent = [(event["action"], event["resource"].rpartition("/")[2], event["reason"]) for event in undone.requests]
    assert sent == [("read", "", "planned"), *(("undo", name, "planned") for name in ("unstar", "labels", "delete"))]
    outcomes = [event for event in undone.events if event["action"] == "undo.outcome"]
    assert [(each["of_run"], each["write"], each["reversed"]) for each in outcomes] == [
        (run_id, number, True) for number in (3, 2, 1)
    ]
    log_before = len(gitea.log)
    assert "There is nothing to send." in runner("undo", run_id, "--yes").check().stdout
    assert "POST" not in gitea.log[log_before:]


def test_the_documented_rule_is_the_one_that_ran_on_gitea():
    example = re.search(r"## Undo\n.*?```toml\n(.*?)```", (ROOT / "docs/policy-reference.md").read_text(), re.DOTALL)
    assert example[1] in (ROOT / "examples/policies/gitea.toml").read_text()


POSTS = """
import os, sys

def run(page):
    for url in sys.argv[1:]:
        page.request.post(url, headers={"Authorization": "Bearer " + os.environ["API_KEY"]} if "/api/" in url else {})
"""


def test_a_job_a_key_and_a_login_given_again_and_a_stop_at_the_first_failure(runner, site, state_file, tmp_path):
    app, api, env = site(), site(), {"API_KEY": "real-key-0123456789abcdef"}
    api.route("/api/b", "no", method="DELETE", status=404)
    state = state_file(app, cookies={"sid": "real-login-0123456789abcdef"})
    (tmp_path / "unpin.py").write_text(
        f"import sys\ndef run(page): page.request.post({app.url('/unpin/')!r} + sys.argv[1])"
    )
    (tmp_path / "policy.toml").write_text(f"""
        allow = ["{app}"]
        rule = [
            {{ match = "POST {app}/pin/*", tier = "write", undo = {{ job = "unpin.py", args = ["{{1}}"] }} }},
            {{ match = "POST {app}/unpin/*", tier = "write" }},
            {{ match = "POST {api}/api/*", tier = "write", undo = "DELETE /api/{{1}}" }},
        ]""")
    options = ["--policy", "policy.toml", "--state", state, "--secret", f"API_KEY={api}"]
    urls = [app.url("/pin/7"), *(api.url(f"/api/{name}") for name in "abc")]
    run_id = runner.run_job(POSTS, options, args=urls, env=env).check().run_id

    stopped = runner("undo", run_id, "--yes", "--state", state, env=env).check(1)
    assert f"runner undo {run_id} --skip 3" in stopped.stderr
    assert [each.path for each in api.seen(method="DELETE")] == ["/api/c", "/api/b"]
    assert not app.seen("/unpin/7")

    runner("undo", run_id, "--yes", "--skip", 3, "--state", "-", stdin=state.read_text(), env=env).check()
    assert [each.path for each in api.seen(method="DELETE")] == ["/api/c", "/api/b", "/api/a"]
    assert {each.headers["authorization"] for each in api.requests} == {f"Bearer {env['API_KEY']}"}
    assert [each.cookies["sid"] for each in app.seen("/unpin/7")] == ["real-login-0123456789abcdef"]
    assert [run["outcome"] for run in json.loads(runner("ps", "-a", "--json").stdout)] == ["ok", "ok", "failed", "ok"]


def test_a_token_from_a_page_and_a_job_with_no_rule_of_its_own(runner, site, tmp_path):
    app = site()
    app.route("/notes/7", """<meta name="csrf-token" content="a+b/="><input name="_t" value="c&#43;d">""")
    app.route("/token", {"result": "e.f"})
    (tmp_path / "unpin.py").write_text(f"def run(page): page.request.post({app.url('/pins/7/delete')!r})")
    undos = {
        "pin": '{ job = "unpin.py", sends = "POST /pins/{1}/delete" }',
        "meta": '{ request = "DELETE /meta", csrf = { page = "/notes/{1}", name = "csrf-token", header = "X-Token" } }',
        "form": '{ request = "POST /form", form = { id = "{1}" }, csrf = { page = "/notes/{1}", name = "_t" } }',
        "json": '{ request = "PUT /json", json = { id = "{1}" }, csrf = { page = "/token", name = "result" } }',
    }
    rules = "".join(
        f'{{ match = "POST {app}/{name}/*", tier = "write", undo = {undo} }},' for name, undo in undos.items()
    )
    (tmp_path / "policy.toml").write_text(f'allow = ["{app}"]\nrule = [{rules}]')
    urls = [app.url(f"/{name}/7") for name in undos]
    run_id = runner.run_job(POSTS, ["--policy", "policy.toml"], args=urls).check().run_id

    runner("undo", run_id, "--yes").check()

    assert [each.headers["x-token"] for each in app.seen("/meta")] == ["a+b/="]
    assert [each.body for each in app.seen("/form")] == [b"id=7&_t=c%2Bd"]
    assert [json.loads(each.body) for each in app.seen("/json")] == [{"id": "7", "result": "e.f"}]
    assert len(app.seen("/pins/7/delete")) == 1
