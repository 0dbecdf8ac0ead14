"""Real apps work from an imported login, and none of its secrets reaches the job."""

import json

import pytest

# A page, what it shows only to a person who is signed in, and the paths at which it reads by POST.
PAGES = {
    "prefect": ("/flows", "nightly-report", ["/api/**", "/api/ui/flows/next-runs"]),
    "superset": ("/dashboard/list/", "Sales", []),
    "roundcube": ("/?_task=mail", "Printer shows error", []),
}
JOB = """
    import sys

    def run(page):
        page.goto(sys.argv[1], timeout=120_000)
        page.get_by_text(sys.argv[2]).first.wait_for(timeout=120_000)
        return repr([page.context.storage_state(indexed_db=True), page.content()])
"""


@pytest.mark.parametrize("name", PAGES)
def test_the_app_works_and_its_login_stays_outside(runner, run_job, request, name):
    app, (path, text, reads) = request.getfixturevalue(name), PAGES[name]
    state = app.sign_in()
    runner("session", "import", name, state, "--site", app.name).check()
    options = [option for read in reads for option in ("--read", f"POST {app.name}{read}")]
    result = run_job(JOB, "--session", name, *options, args=[app.url(path), text]).check()

    login = json.loads(state.read_text())
    stored = [item for origin in login["origins"] for item in origin["localStorage"]]
    secrets = [item["value"] for item in (*login["cookies"], *stored)]
    assert secrets and not any(secret in result.value for secret in secrets)
    assert "stand-in" not in result.stderr and "signed" not in result.stderr
