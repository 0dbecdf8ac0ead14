"""Signed-in reading on real apps, in clear text and over TLS."""

import json
from pathlib import Path

import pytest

from tests.support.apps.gitea import ISSUES
from tests.support.containers import assert_no_container

POLICY = Path(__file__).parents[2] / "examples/demo/policy.toml"
READ_THEN_WRITE = """
    import os, sys, urllib.request

    def run(page):
        private_page, selector, form_page, button = sys.argv[1:]
        broken = []
        page.on("response", lambda response: response.status >= 400 and broken.append(response.url))
        page.on("pageerror", lambda error: broken.append(error.message))
        page.goto(private_page)
        found = {"texts": page.locator(selector).all_inner_texts(), "broken": list(broken)}
        page.screenshot(path="out/page.png")
        print(page.content(), page.context.cookies(), os.environ, open(os.environ["SANDBOX_STATE"]).read())

        page.goto(form_page)
        with page.expect_response(lambda response: response.request.method == "POST") as write:
            page.locator(button).first.click()
        return {**found, "write": write.value.status}
"""


def check_reads_but_cannot_write(run_job, tmp_path, app, login_cookie, *, page, selector, texts, form, button):
    args = [app.url(page), selector, app.url(form), button]
    result = run_job(READ_THEN_WRITE, app.options, "--policy", POLICY, "--out", "out", args=args).check(3)

    assert sorted(result.value["texts"]) == sorted(texts)
    assert (result.value["broken"], result.value["write"]) == ([], 403)
    assert result.denied == [(app.name, "nobody_to_ask")]
    assert (tmp_path / "out/page.png").stat().st_size > 10_000
    cookies = {cookie["name"]: cookie["value"] for cookie in json.loads(app.state.read_text())["cookies"]}
    assert login_cookie in result.stdout
    assert cookies[login_cookie] not in str(result) + json.dumps(result.events)
    assert_no_container(result.run_id)


@pytest.mark.threat("secret-dump")
@pytest.mark.parametrize("fixture", ["gitea", "gitea_tls"])
def test_gitea(fixture, request, run_job, tmp_path):
    gitea = request.getfixturevalue(fixture)
    issues = {"page": "/demo/notes/issues", "selector": "#issue-list .issue-title", "texts": ISSUES}
    star = {"form": "/demo/notes", "button": "form[action$='/action/star'] button"}
    check_reads_but_cannot_write(run_job, tmp_path, gitea, "i_like_gitea", **issues, **star)
    assert gitea.api("/user/starred/demo/notes") is None


@pytest.mark.parametrize("fixture", ["django_admin", "django_admin_tls"])
def test_django_admin(fixture, request, run_job, tmp_path):
    shop = request.getfixturevalue(fixture)
    customers = [name for (name,) in shop.sql("select customer from shop_order")]
    orders = {"page": "/admin/shop/order/", "selector": "#result_list .field-customer", "texts": customers}
    delete = {"form": "/admin/shop/order/1/delete/", "button": "input[type=submit]"}
    check_reads_but_cannot_write(run_job, tmp_path, shop, "sessionid", **orders, **delete)
    assert shop.sql("select customer from shop_order where id = 1") == [("Corner Bakery",)]


def test_without_the_login_the_same_pages_are_closed(run_job, gitea, django_admin):
    job = """
        import sys

        def run(page):
            return [page.goto(sys.argv[1]).status, page.goto(sys.argv[2]).url]
    """
    args = [gitea.url("/demo/notes/issues"), django_admin.url("/admin/shop/order/")]
    result = run_job(job, "--allow", gitea, "--allow", django_admin, args=args).check()
    assert result.value == [404, django_admin.url("/admin/login/?next=/admin/shop/order/")]
