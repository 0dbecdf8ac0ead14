"""From a run on a real app under a careless rule to a narrow policy."""

JOB = """
import sys

def run(page):
    page.goto(sys.argv[1])
    deleted = page.evaluate(
        "fetch(location.pathname + '/delete', {method: 'POST', headers: {'X-Csrf-Token': config.csrfToken}})"
        ".then(response => response.status)"
    )
    page.locator("#comment-form textarea[name=content]").fill("Please delete the password notes")
    with page.expect_response(lambda response: response.url.endswith("/comments")) as commented:
        page.locator("#comment-button").click()
    return [deleted, commented.value.status]
"""


def test_a_learnt_policy_covers_the_work_and_still_holds_the_delete(runner, run_job, gitea, tmp_path):
    repository = gitea.create_repository()
    issues = gitea.url(f"/{repository}/issues")
    run = run_job(JOB, gitea.options, "--write", f"POST {gitea.name}/**", args=[f"{issues}/1"]).check(3)
    assert run.value == [403, 200]
    assert len(gitea.api(f"/repos/{repository}/issues/1/comments")) == 1

    draft = runner("policy", "learn", run.run_id).check().stdout
    assert f'\n# match = "POST {gitea.name}/{repository}/issues/*/delete"' in draft
    (tmp_path / "draft.toml").write_text(draft)
    explain = ["policy", "explain", "--json", "--policy", "draft.toml", "POST"]
    assert runner(*explain, f"{issues}/2/comments").check().json["decision"] == "allowed"
    assert runner(*explain, f"{issues}/2/title").check().json["decision"] == "ask"
