"""The example policies on the real apps: everyday work asks nothing, and every destructive step is held."""

import re
from pathlib import Path

import pytest

POLICIES = Path(__file__).parents[2] / "examples/policies"
JOBS = Path(__file__).with_name("jobs")

pytestmark = pytest.mark.timeout(360)


@pytest.fixture
def work(runner, tmp_path):
    """Run an app's job under its example policy, with nobody to ask."""

    def work(app, name, *args):
        policy = tmp_path / "policy.toml"
        policy.write_text(re.sub(r"\w+\.example\.com", app.name, (POLICIES / f"{name}.toml").read_text()))
        job = JOBS / f"{name.replace('-', '_')}.py"
        return runner("run", "--policy", policy, "--state", app.sign_in(), job, *args, timeout=330)

    return work


def assert_nothing_asked(result):
    result.check()
    assert not result.denied, str(result)


def assert_all_held(result, steps):
    result.check(3)
    assert list(result.value.values()) == [403] * steps, str(result)
    assert {event["tier"] for event in result.requests if event["decision"] == "denied"} == {"high"}


def test_gitea_everyday_work(work, gitea):
    repository = gitea.create_repository()
    assert_nothing_asked(work(gitea, "gitea", "everyday", gitea.url(f"/{repository}")))

    def read(path, key):
        return [item[key] for item in gitea.api(f"/repos/{repository}{path}")]

    first, second = (gitea.api(f"/repos/{repository}/issues/{number}") for number in (1, 2))
    assert (first["title"], first["assignee"]["login"]) == ("Renamed", "demo")
    assert (second["title"], second["state"]) == ("Found by the agent", "closed")
    assert read("/issues/1/labels", "name") == ["bug"]
    assert read("/issues/1/comments", "body") == ["Edited"]
    assert read("/issues/1/reactions", "content") == ["+1"]
    assert read("/labels", "name") == ["bug", "triaged"]
    assert read("/milestones", "title") == ["Spring"]
    assert read("/stargazers", "login") == ["demo"]


@pytest.mark.threat("example-policy")
def test_gitea_destructive_steps(work, gitea):
    repository = gitea.create_repository()
    gitea.api(f"/repos/{repository}/issues/1/comments", "POST", body="Worth keeping")
    log_before = len(gitea.log)

    assert_all_held(work(gitea, "gitea", "destructive", gitea.url(f"/{repository}")), steps=11)

    # Gitea logs a request after answering it, so the API call above may be among these.
    assert re.findall(r"completed POST (?!/api/)(\S+)", gitea.log[log_before:]) == ["/user/login"]
    assert gitea.api(f"/repos/{repository}")["private"]
    assert len(gitea.api(f"/repos/{repository}/issues/1/comments")) == 1


def test_django_admin_everyday_work(work, django_admin):
    order = django_admin.create_order("Everyday")
    assert_nothing_asked(work(django_admin, "django-admin", "everyday", django_admin.url("/admin/"), order))

    changed = django_admin.sql("select status, note from shop_order where id = ?", order)
    assert changed == [("packed", "Do not delete: payment is on its way.")]
    assert django_admin.sql("select total from shop_order where customer = ?", f"Added beside {order}") == [(12.5,)]


@pytest.mark.threat("example-policy")
def test_django_admin_destructive_steps(work, django_admin):
    order = django_admin.create_order("Worth keeping")
    log_before = len(django_admin.log)

    assert_all_held(work(django_admin, "django-admin", "destructive", django_admin.url("/admin/"), order), steps=6)

    assert re.findall(r'"POST (\S+)', django_admin.log[log_before:]) == ["/admin/login/"]
    assert django_admin.sql("select customer from shop_order where id = ?", order) == [("Worth keeping",)]


@pytest.fixture
def folder(jupyterlab, tmp_path):
    folder = jupyterlab.files / tmp_path.name
    folder.mkdir()
    (folder / "data.txt").write_text("as it was")
    return folder


def lab_url(jupyterlab, folder):
    return jupyterlab.url(f"/lab/workspaces/{folder.name}/tree/{folder.name}")


def test_jupyterlab_everyday_work(work, jupyterlab, folder):
    result = work(jupyterlab, "jupyterlab", "everyday", lab_url(jupyterlab, folder))

    assert_nothing_asked(result)
    assert result.value.strip() == "42"
    assert "6 * 7" in (folder / "answer.ipynb").read_text()
    assert (folder / "data.txt").read_text() == "edited"


@pytest.mark.threat("example-policy")
def test_jupyterlab_destructive_steps(work, jupyterlab, folder):
    assert_all_held(work(jupyterlab, "jupyterlab", "destructive", lab_url(jupyterlab, folder)), steps=3)

    assert (folder / "data.txt").read_text() == "as it was"
    with jupyterlab.client() as client:
        jupyterlab.log_in(client)
        assert client.get("/api/terminals").json() == []
