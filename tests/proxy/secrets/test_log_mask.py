from urllib.parse import quote

import pytest

from browser_runner_proxy.secrets.api_keys import ApiKey
from tests.support.injectors import Browser, cookie, setting, store_of
from tests.support.token_server import Page, TokenServer

pytestmark = pytest.mark.anyio

WORDS = "correct/horse+battery"


@pytest.mark.parametrize(
    "encode", [str, lambda text: quote(text, safe=""), lambda text: "".join(f"%{byte:02x}" for byte in text.encode())]
)
async def test_each_secret_and_stand_in_is_concealed(encode):
    key = ApiKey.parse("KEY=app.example.com", {"KEY": "demo:letmeinplease"})
    browser = Browser(store_of(cookie(value=WORDS)), setting("late_token=anotherplainphrase; HttpOnly"), api_keys=[key])
    await browser.go()
    page = Page((server := TokenServer()).store(), server)
    of_browser = [WORDS, "letmeinplease", "anotherplainphrase", *browser.cookies.values()]
    of_browser += browser.injector.environment()["KEY"].split(":")
    for injector, values in ((browser.injector, of_browser), (page.injector, [*server.issued, *page.tokens.values()])):
        assert {injector.conceal(f"/a/x{encode(value)}.png", "*") for value in values} == {"/a/x*.png"}


def test_other_text_stays():
    browser = Browser(store_of(cookie(), cookie("dotcom_user", "thedemoaccountname")))
    assert browser.injector.conceal("/thedemoaccountname/a%20b", "*") == "/thedemoaccountname/a%20b"
