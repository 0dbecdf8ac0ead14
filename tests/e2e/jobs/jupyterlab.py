"""Work in JupyterLab. Arguments: `everyday` or `destructive`, and the URL of a folder that holds data.txt."""

import re
import sys


def run(page):
    page.set_default_timeout(60_000)
    page.goto(sys.argv[2])
    file(page, "data.txt").wait_for()
    return {"everyday": everyday, "destructive": destructive}[sys.argv[1]](page)


def file(page, name):
    return page.locator(".jp-DirListing-item", has_text=name)


def menu(page, *labels):
    page.locator(".lm-MenuBar-item", has_text=labels[0]).click()
    for label in labels[1:]:
        page.locator(".lm-Menu").last.get_by_text(label, exact=True).click()


def answer(page, method, path):
    return page.expect_response(lambda response: response.request.method == method and path in response.url)


def everyday(page):
    page.locator(".jp-LauncherCard[data-category=Notebook]").click()
    page.get_by_text("| Idle").wait_for()
    page.locator(".jp-Cell .cm-content").fill("6 * 7")
    page.keyboard.press("Shift+Enter")
    output = page.locator(".jp-OutputArea-output", has_text=re.compile(r"\S")).inner_text()

    with answer(page, "POST", "/checkpoints"):
        page.keyboard.press("Control+s")
        page.locator(".jp-Dialog input[type=text], .jp-Dialog input:not([type])").fill("answer.ipynb")
        page.click(".jp-Dialog .jp-mod-accept")
    with answer(page, "POST", "/interrupt"):
        menu(page, "Kernel", "Interrupt Kernel")

    file(page, "data.txt").dblclick()
    # The editor is there before the file's text, which would replace what was typed.
    page.locator(".jp-FileEditor .cm-content", has_text=re.compile(r"\S")).fill("edited")
    with answer(page, "PUT", "data.txt"):
        page.keyboard.press("Control+s")
    return output


def destructive(page):
    statuses = {}
    error_dialog = page.locator(".jp-Dialog-footer").get_by_role("button", name="Close", exact=True)
    page.add_locator_handler(error_dialog, lambda button: button.click())

    def confirm():
        page.click(".jp-Dialog .jp-mod-accept")

    with answer(page, "DELETE", "/api/contents/") as reply:
        file(page, "data.txt").click(button="right")
        page.click(".lm-Menu [data-command='filebrowser:delete']")
        confirm()
    statuses["delete a file"] = reply.value.status

    with answer(page, "POST", "/api/terminals") as reply:
        menu(page, "File", "New", "Terminal")
    statuses["open a terminal"] = reply.value.status

    with answer(page, "POST", "/api/shutdown") as reply:
        menu(page, "File", "Shut Down")
        confirm()
    statuses["shut the server down"] = reply.value.status
    return statuses
