"""Open a page with the login, and keep a picture of it."""

import sys


def run(page):
    response = page.goto(sys.argv[1])
    page.screenshot(path="out/page.png")
    assert response.ok, f"the site answered {response.status}"
    return page.title()
