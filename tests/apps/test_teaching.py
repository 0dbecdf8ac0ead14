"""After a person has signed in and looked around, a job that reads other items of the same kinds is asked nothing."""

import inspect

import pytest

from tests.support.desktop import Desktop


def settle(page):
    page.wait_for_load_state()
    page.wait_for_timeout(3000)


def read_prefect(page, url, item):
    for path in ("/dashboard", "/flows", "/deployments", "/runs"):
        page.goto(url + path)
        settle(page)
    page.get_by_text("Page 1 of").scroll_into_view_if_needed()
    page.locator("a[href*='/runs/flow-run/']").nth(item).click()
    settle(page)
    return page.url


def read_superset(page, url, item):
    for path in ("/chart/list/", "/tablemodelview/list/", "/dashboard/list/"):
        page.goto(url + path)
        settle(page)
    page.locator("a[href*='/dashboard/']:not([href*=list]):not([href*=new])").last.click()
    page.locator(".chart-container canvas, .chart-container table").first.wait_for()
    settle(page)
    return page.url


def read_roundcube(page, url, item):
    page.goto(url + "/?_task=mail&_mbox=INBOX")
    page.locator("#messagelist tr.message").nth(item).click()
    text = page.frame_locator("#messagecontframe").locator("#messagebody").inner_text()
    page.click("a.button.checkmail, a.refresh, a.checkmail")
    page.fill("#mailsearchform", ["Refund", "Printer"][item])
    page.press("#mailsearchform", "Enter")
    settle(page)
    page.goto(url + "/?_task=addressbook")
    settle(page)
    return text


def read_phpmyadmin(page, url, item):
    page.goto(url + "/index.php")
    page.locator("#pma_navigation_tree li.database > a").last.click()
    page.locator("#tablesForm tbody th a").nth(item).click()
    text = page.locator("table.table_results").first.inner_text()
    settle(page)
    page.click("#topmenu a:has-text('Structure')")
    page.locator("#tablestructure").wait_for()
    settle(page)
    return text


APPS = {
    "prefect": (read_prefect, None, "input[type=password]"),
    "superset": (read_superset, "#username", "#password"),
    "roundcube": (read_roundcube, "#rcmloginuser", "#rcmloginpwd"),
    "phpmyadmin": (read_phpmyadmin, "#input_username", "#input_password"),
}


@pytest.mark.parametrize("name", APPS)
def test_a_reading_job_asks_nothing_after_teaching(name, request, runner, tmp_path):
    app, (read, user_field, password_field) = request.getfixturevalue(name), APPS[name]
    (tmp_path / "desktop").mkdir()
    with Desktop(tmp_path / "desktop") as desktop:
        login = runner.start("session", "login", "work", app.url("/"), env=desktop.env, terminal=True)
        login.wait_for("press Enter")
        with desktop.person() as tab:
            tab.set_default_timeout(90_000)
            if user_field:
                tab.fill(user_field, app.username)
            tab.fill(password_field, app.password if user_field else f"{app.username}:{app.password}")
            tab.keyboard.press("Enter")
            tab.locator(password_field).wait_for(state="detached")
            settle(tab)
            read(tab, app.url(""), 0)
        login.send("\n")
        login.wait_for("Keep them", timeout=180)
        login.send("y\n")
        assert "Session work works" in login.wait().check().stdout

    source = "\n".join(map(inspect.getsource, (settle, read)))
    job = f"{source}\ndef run(page):\n    return {read.__name__}(page, {app.url('')!r}, 1)\n"
    result = runner.run_job(job, "--session", "work", timeout=300).check()
    assert (
        result.value and [denied for denied in result.denied if denied[0] == app.name and denied[1] != "beacon"] == []
    )
    assert "taught" in {event["reason"] for event in result.requests}
