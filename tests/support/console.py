"""A person at the console: Debian's Chromium on this machine. Import the fixtures."""

import base64
import hmac
import re
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.desktop import Desktop

NO_SCREEN = {"DISPLAY": None, "WAYLAND_DISPLAY": None}
DESKTOP = {"viewport": {"width": 1360, "height": 860}}
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True, "device_scale_factor": 2}
LINK = r"http://127\.0\.0\.1:\d+/console/#\S+"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    expect.set_options(timeout=90_000)
    with Desktop(tmp_path_factory.mktemp("desktop")) as desktop, sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=desktop.chromium)


@pytest.fixture
def visit(chromium):
    """visit(url, token=None, **device) -> page. A script error or a breach of the page's policy fails the test."""
    contexts, faults = [], []

    def visit(url, token=None, **device):
        contexts.append(chromium.new_context(**DESKTOP | device))
        page = contexts[-1].new_page()
        page.set_default_timeout(90_000)
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: re.search("Content Security|Trusted", line.text) and faults.append(line.text))
        # The desktop's browser resolves only localhost, and after a failed look-up it may probe outside DNS servers.
        assert url.startswith("http://127.0.0.1:")
        page.goto(url.replace("127.0.0.1", "localhost", 1))
        if token:
            unlock(page, token)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults


def unlock(page, token):
    page.get_by_label("Approver token").fill(token.strip())
    page.get_by_label("Your name").fill("admin")
    button(page, "Unlock").click()
    expect(page.get_by_role("navigation")).to_be_visible()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def wait_for_page(page, address):
    """Until the live view has a picture, under an address that holds this text."""
    expect(page.locator(".where")).to_contain_text(address)
    page.wait_for_function("() => document.querySelector('canvas').getContext('2d').getImageData(2, 2, 1, 1).data[3]")


def wait_for_colour(page, colour):
    """Until the live view's lower right corner has this colour, give or take JPEG."""
    page.wait_for_function(
        """(colour) => {
            const canvas = document.querySelector("canvas");
            const pixel = canvas?.getContext("2d").getImageData(canvas.width - 9, canvas.height - 9, 1, 1).data;
            return pixel?.[3] && colour.every((value, index) => Math.abs(value - pixel[index]) < 12);
        }""",
        arg=list(colour),
        polling=100,
    )


def totp(secret):
    digest = hmac.digest(
        base64.b32decode(secret + "=" * (-len(secret) % 8)), int(time.time() // 30).to_bytes(8), "sha1"
    )
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"
