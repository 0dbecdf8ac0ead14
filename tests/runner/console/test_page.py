"""The console in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from browser_runner.approvals import queue
from browser_runner.audit.log import open_log
from browser_runner.sessions.vault import Vault
from browser_runner.store import runs
from browser_runner_proxy.interfaces import Event, RuleChoices
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import Login
from tests.support.console import PHONE, button, unlock

MARKUP = '<img src="/console/static/icon.svg" onerror="document.title=1"><script>document.title=1</script>'


def request(path, decision="allowed", source=None, action="navigate", site="git.example.com"):
    reason = "safe_method" if decision == "allowed" else "site_not_allowed"
    return Event(site, action, path, decision, method="GET", tier="read", reason=reason, redirected_from=source)


def click_once_still(moved):
    """A button that has just moved takes no click, but shows that only at the page's next look, within 100 ms."""
    moved.page.evaluate("new Promise((resolve) => setTimeout(resolve, 100))")
    moved.click()


@pytest.mark.threat("console-markup")
def test_a_question_is_shown_as_text_and_answered_on_a_phone(office, visit):
    run_id, _, _ = office.start_run(actor=MARKUP, task=MARKUP)
    fields = [("to", "admin\u200b"), ("file", "report\u202efdp.exe"), ("to", MARKUP), ("pad", "x" * 4000 + " " * 99)]
    answer = office.ask(run_id, f"https://git.example.com/{MARKUP}", fields, actor=MARKUP, task=MARKUP)
    page = visit(office.url, office.token, color_scheme="dark", **PHONE)

    card = page.get_by_role("article")
    expect(card.get_by_role("rowheader")).to_have_text(["to", "file", "to", "pad"])
    expect(card.locator("mark")).to_have_text(["U+200B zero-width space", "U+202E right-to-left override", "space ×99"])
    assert card.inner_text().count(MARKUP) == 4 and not re.search("[\u200b\u202e]", card.inner_text())
    assert page.locator("main img, main script").count() == 0 and page.title() == "(1) runner"
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
    assert page.context.cookies() == [] and office.token not in page.evaluate("JSON.stringify(sessionStorage)")

    button(card, "Approve once").tap()
    assert (answer.result(30).outcome, answer.result().approval.by) == ("approved", "approver (admin)")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()


@pytest.mark.threat("swapped-question")
def test_a_question_that_moves_under_the_finger_gets_no_click(office, visit):
    run_id, _, _ = office.start_run()
    first = office.ask(run_id, fields=[("amount", "1")])
    page = visit(office.url, office.token)
    approve = button(page, "Approve once")
    expect(approve).to_be_enabled()
    place = approve.bounding_box()
    second = office.ask(run_id, fields=[("amount", "9000")])
    expect(approve.nth(1)).to_be_enabled()

    # The press lands the moment that the second question has taken the place of the first.
    page.evaluate(
        """({x, y}) => new MutationObserver(() => {
            window.pressed = document.elementFromPoint(x + 9, y + 9);
            pressed.click();
        }).observe(document.querySelector(".questions"), {childList: true})""",
        place,
    )
    first.cancel()
    page.wait_for_function("() => window.pressed")
    assert page.evaluate("pressed.textContent") == "Approve once"
    expect(approve).to_be_enabled()
    assert len(queue.waiting(office.store)) == 1 and not second.done()

    approve.focus()
    page.keyboard.press("Enter")
    assert second.result(30).outcome == "approved"


@pytest.mark.threat("taught-by-whom")
def test_a_list_is_frozen_once_shown_and_teaches_only_what_is_ticked(office, visit):
    run_id, _, _ = office.start_run()

    def ask(name):
        rules = {tier: {"match": f"POST git.example.com/{name}", "tier": tier} for tier in ("read", "write")}
        fields = [*((f"option{number}", "on") for number in range(20)), ("to", "eve@else.example")]
        more = {"choices": RuleChoices(rules, suggested="read"), "listable": True, "risky_fields": (20,)}
        return office.ask(run_id, f"https://git.example.com/{name}", fields, **more)

    first, second = ask("first"), ask("second")
    page = visit(office.url, office.token)
    card = page.get_by_role("article").first
    expect(card).to_contain_text("2 kinds of background request")
    late = ask("late")
    expect(page.get_by_role("article")).to_have_count(2)
    assert card.inner_text().count("eve@else.example") == 2 and "option19" not in card.inner_text()
    card.get_by_text("20 fields").first.click()
    expect(card).to_contain_text("option19")

    card.get_by_role("checkbox", name="second").uncheck()
    expect(card.locator(".rule")).to_have_text([re.compile('git.example.com/first.*"read"')])
    expect(button(card, "Always")).to_have_count(0)
    card.get_by_label("At most").fill("7")
    click_once_still(button(card, "For this run"))
    assert first.result(30).rule == {"match": "POST git.example.com/first", "tier": "read", "max": 7}
    expect(card.get_by_role("checkbox", name="first")).to_be_disabled()
    click_once_still(button(card, "Deny"))
    expect(card).to_contain_text("Tick the requests")
    card.get_by_role("checkbox", name="second").check()
    click_once_still(button(card, "Deny"))
    assert (second.result(30).outcome, late.done()) == ("denied", False)


def test_a_run_that_ended_incomplete_says_so_and_shows_what_it_was_taught(office, visit):
    run_id, store = "0123456789ab", office.store
    with runs.register(store, run_id, "agent", None) as entry, open_log(store, run_id, "agent", None) as log:
        log.write(Event("app.test", "rule.taught", "/a", details={"rule": {"match": "POST app.test/a"}}))
        entry.finish("incomplete")
    page = visit(f"{office.url}#/run/{run_id}", office.token)
    expect(page.locator(".page-head .pill")).to_have_text("Incomplete")
    expect(page.locator(".timeline")).to_contain_text("rule: (match POST app.test/a)")


def test_a_pass_for_one_tab_is_stored_nowhere(office, visit):
    office.console.passes.tab_only = True
    page = visit(office.url)
    expect(page.get_by_text("sudo runner token")).to_be_visible()
    expect(page.get_by_label("Stay unlocked")).to_be_hidden()
    unlock(page, office.token)
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
    assert office.http.post("api/unlock", json={"token": office.token, "remember": True}).json()["keep"] == "memory"


def test_the_timeline_joins_redirects_and_finds_a_refusal_in_a_long_log(office, visit):
    run_id, log, stop_requested = office.start_run()
    log.write(request("/out"))
    log.write(request("/between"))
    log.write(request("/hop", source="git.example.com/out"))
    with office.store.transaction("test"):
        for number in range(10_500):
            log.write(request(f"/assets/{number}", action="read"))
    log.write(request("/steal", "denied", "git.example.com/hop", site="other.example"))
    page = visit(f"{office.url}#/run/{run_id}", office.token)

    chain = page.locator(".timeline li", has_text="/steal")
    expect(chain.locator(".address")).to_have_text(
        ["git.example.com/out", "git.example.com/hop", "other.example/steal"]
    )
    expect(chain).to_contain_text("the site is not allowed")
    button(page, "Refusals").click()
    expect(page.locator(".event")).to_have_text([re.compile("other.example/steal.*from git.example.com/hop.*Refused")])
    button(page, "Everything").click()
    expect(page.locator(".event")).to_have_count(200)
    button(page, "Show more").click()
    expect(page.locator(".event")).to_have_count(400)

    button(page, f"Stop run {run_id}").click()
    assert not stop_requested.done()
    button(page, "Stop the run").click()
    stop_requested.result(30)


def test_a_link_works_once_and_a_session_can_be_revoked(office, visit):
    login = Login((Site.parse("git.example.com"),), (Cookie("sid", "the-real-value", "git.example.com"),))
    Vault(office.store).save("work", login, ttl=8 * 3600)
    with office.console.link(office.start_run()[0], only_this_run=False) as link:
        page = visit(link)
        page.get_by_role("link", name="Sessions").click()
        expect(visit(link).get_by_role("alert").first).to_contain_text("That link has been used")
    with office.console.link(office.start_run()[0], only_this_run=True) as printed:
        tab = page.context.new_page()
        tab.goto(printed.replace("127.0.0.1", "localhost"))
        button(tab, "Unlock").click()
        expect(tab.get_by_role("navigation")).to_be_visible()
        tab.close()
    expect(page.get_by_role("listitem")).to_contain_text("8 h left")

    button(page, "Sign in again: work").click()
    expect(page.locator("[name=url]")).to_have_value("https://git.example.com")
    page.locator("[name=url]").fill("file:///etc/passwd")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Address: give the sign-in page")
    page.keyboard.press("Escape")

    button(page, "Revoke work").click()
    button(page, "Revoke the session").click()
    expect(page.get_by_text("No stored sessions")).to_be_visible()
    assert Vault(office.store).list() == []
    button(page, "Lock").click()
    expect(page.get_by_label("Approver token")).to_be_focused()
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
