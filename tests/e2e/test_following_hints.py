"""A run with the rule that the last one's summary offered."""

import re
import shlex

JOB = """
    import sys

    def run(page):
        method, url = sys.argv[1:]
        return page.request.fetch(url, method=method, data={"title": "New"}).status
"""


def offered_options(run):
    return shlex.split(re.search("to allow: (.*)", run.stderr)[1])


def test_a_post_that_stores_under_a_noun_is_listed_as_a_write(run_job, site):
    app = site()
    app.route("/api/metadata", "stored")
    call = ["POST", app.url("/api/metadata")]
    refused = run_job(JOB, "--allow", app.name, args=call).check(3)
    assert app.requests == []

    allowed = run_job(JOB, "--allow", app.name, *offered_options(refused), args=call).check()
    assert [request.json for request in app.requests] == [{"title": "New"}]
    assert f"wrote   POST {app.name}/api/metadata" in allowed.stderr


def test_the_rule_for_a_numbered_name_covers_the_next_number_and_no_other_name(run_job, site):
    app = site()
    app.route("/scans/scan20300102", "stored")
    refused = run_job(JOB, "--allow", app.name, args=["PUT", app.url("/scans/scan20300101")]).check(3)
    options = ["--allow", app.name, *offered_options(refused)]
    run_job(JOB, *options, args=["PUT", app.url("/scans/plan20300102")]).check(3)
    assert app.requests == []

    assert run_job(JOB, *options, args=["PUT", app.url("/scans/scan20300102")]).check().value == 200
