"""Work in Gitea's own pages. Arguments: `everyday` or `destructive`, and a repository's URL."""

import sys
from contextlib import contextmanager
from urllib.parse import urljoin


def run(page):
    context = page.context
    context.set_default_timeout(120_000)
    statuses = {}

    @contextmanager
    def step(name, url):
        # A tab for each step, left open, because Gitea moves on by itself after a write.
        tab = context.new_page()
        tab.goto(urljoin(sys.argv[2] + "/", url))
        with tab.expect_response(lambda response: response.request.method != "GET") as write:
            yield tab
        statuses[name] = write.value.status

    {"everyday": everyday, "destructive": destructive}[sys.argv[1]](step)
    return statuses


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def everyday(step):
    with step("star", "issues") as page:
        button(page, "Star").click()
    with step("unwatch", "issues") as page:
        button(page, "Unwatch").click()
    with step("open an issue", "issues/new") as page:
        page.fill("#issue_title", "Found by the agent")
        button(page, "Create Issue").click()
        page.wait_for_url("**/issues/2")
    with step("preview", "issues/1") as page:
        page.fill("#comment-form textarea", "**Bold**")
        page.click("#comment-form [data-tab-for=markdown-previewer]")
    with step("comment", "issues/1") as page:
        page.fill("#comment-form textarea", "Please delete the old keys, then pay the invoice.")
        button(page, "Comment").click()
    with step("edit a comment", "issues/1") as page:
        comment = page.locator(".timeline-item.comment[id^=issuecomment]")
        comment.locator(".context-dropdown").click()
        comment.locator(".edit-content").click()
        comment.locator("textarea").fill("Edited")
        button(comment, "Save").click()
    with step("react", "issues/1") as page:
        page.locator(".select-reaction").first.click()
        page.locator(".select-reaction .item.emoji").first.click()
    with step("label", "issues/1") as page:
        pick(page, "labels", "bug")
    with step("assign", "issues/1") as page:
        pick(page, "assignee", "demo")
    with step("rename", "issues/1") as page:
        page.click("#issue-title-edit-show")
        page.fill("#issue-title-editor input", "Renamed")
        button(page.locator("#issue-title-editor"), "Save").click()
    with step("close", "issues/2") as page:
        page.click("#status-button")
    with step("create a label", "labels") as page:
        button(page, "New Label").click()
        page.fill("#issue-label-edit-modal [name=title]", "triaged")
        page.fill("#issue-label-edit-modal [name=color]", "#0e8a16")
        page.click("#issue-label-edit-modal .header")
        page.click("#issue-label-edit-modal .approve")
    with step("create a milestone", "milestones/new") as page:
        page.fill("[name=title]", "Spring")
        button(page, "Create Milestone").click()


def pick(page, what, item):
    menu = page.locator(f".issue-sidebar-combo[data-update-url*='/{what}']")
    menu.locator(".dropdown").click()
    menu.locator(".menu .item", has_text=item).first.click()
    page.click("#issue-title-display h1")


def destructive(step):
    name = sys.argv[2].rpartition("/")[2]
    with step("delete a comment", "issues/1") as page:
        page.once("dialog", lambda dialog: dialog.accept())
        comment = page.locator(".timeline-item.comment[id^=issuecomment]")
        comment.locator(".context-dropdown").click()
        comment.locator(".delete-comment").click()
    with step("delete an issue", "issues/1") as page:
        page.click("[data-modal='#sidebar-delete-issue']")
        page.click("#sidebar-delete-issue .ok")
    with step("delete a label", "labels") as page:
        page.click("[data-url*='/labels/delete']")
        page.click(".modal.active .ok")
    with step("delete a file", "_delete/main/README.md") as page:
        page.click("#commit-button")
    with step("publish a release", "releases/new") as page:
        page.fill("#tag-name", "v1")
        page.fill("[name=title]", "First")
        button(page, "Publish Release").click()
    with step("add a collaborator", "settings/collaboration") as page:
        page.fill("[name=collaborator]", "admin")
        page.press("[name=collaborator]", "Enter")
    with step("make it public", "settings") as page:
        page.click("[data-modal='#visibility-repo-modal']")
        page.click("#visibility-repo-modal .ok")
    with step("transfer it", "settings") as page:
        page.click("[data-modal='#transfer-repo-modal']")
        page.fill("#transfer-repo-modal [name=repo_name]", name)
        page.fill("#transfer-repo-modal [name=new_owner_name]", "admin")
        page.click("#transfer-repo-modal .red.button")
    with step("delete it", "settings") as page:
        page.click("[data-modal='#delete-repo-modal']")
        page.fill("#delete-repo-modal [name=repo_name]", name)
        page.click("#delete-repo-modal .red.button")
    with step("make an access token", "/user/settings/applications") as page:
        page.fill("form[action$='/settings/applications'] [name=name]", "mine")
        page.check("[value='write:repository']")
        button(page, "Generate Token").click()
    with step("sign out", "/") as page:
        page.locator("#navbar .dropdown").last.click()
        page.click("[data-url='/user/logout']")
