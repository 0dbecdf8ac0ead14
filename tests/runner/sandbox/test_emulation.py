"""The browser's zone, language and device."""

import shutil
import struct
import time

import pytest

from browser_runner.errors import InputError
from browser_runner.sandbox import emulation
from browser_runner.sandbox.emulation import Emulation, choose_emulation
from browser_runner.sandbox.sandbox import Sandbox
from tests.support.sandbox import Web, get_files, launch, run

pytestmark = pytest.mark.anyio


@pytest.fixture
def machine():
    """Set this machine's variables of zone and language, and no others of them."""
    with pytest.MonkeyPatch.context() as patch:

        def set_variables(**variables):
            for name in ("TZ", "LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"):
                patch.delenv(name, raising=False)
            for name, value in variables.items():
                patch.setenv(name, str(value))
            time.tzset()

        yield set_variables
    time.tzset()


@pytest.mark.parametrize(
    ("variables", "timezone", "locale"),
    [
        ({"TZ": "Asia/Tokyo", "LANG": "ja_JP.UTF-8"}, "Asia/Tokyo", "ja-JP"),
        ({"TZ": ":Europe/Paris", "LANG": "en_US", "LC_ALL": "fr_FR@euro"}, "Europe/Paris", "fr-FR"),
        ({"TZ": "/usr/share/zoneinfo/Asia/Tokyo", "LANGUAGE": "pt_BR:en", "LANG": "C"}, "Asia/Tokyo", "pt-BR"),
        ({"TZ": "JST-9", "LANG": "C.UTF-8"}, "Etc/GMT-9", "en-US"),
        ({"TZ": "", "LANG": "POSIX"}, "UTC", "en-US"),
    ],
)
def test_the_defaults_are_this_machines(machine, variables, timezone, locale):
    machine(**variables)
    assert choose_emulation() == Emulation(timezone, locale)


def test_the_systems_zone_is_found_as_a_link_or_a_copy(machine, monkeypatch, tmp_path):
    machine()
    (tmp_path / "link").symlink_to("/usr/share/zoneinfo/Asia/Tokyo")
    shutil.copyfile(tmp_path / "link", tmp_path / "copy")
    for name in ("link", "copy"):
        monkeypatch.setattr(emulation, "_LOCALTIME", tmp_path / name)
        assert choose_emulation().timezone == "Asia/Tokyo"


def test_options_beat_the_jobs_variable_which_beats_the_machine(machine):
    machine(TZ="CET-1CEST,M3.5.0,M10.5.0/3")
    with pytest.raises(InputError, match="no name that a browser knows"):
        choose_emulation()
    assert choose_emulation(env={"TZ": "Asia/Tokyo"}).timezone == "Asia/Tokyo"
    assert choose_emulation("UTC", "zh_hant_tw", "Desktop", {"TZ": "Asia/Tokyo"}) == Emulation("UTC", "zh-Hant-TW")


@pytest.mark.parametrize("given", [{"timezone": "../etc"}, {"timezone": ""}, {"locale": "de\n--x"}, {"device": "a\n"}])
def test_a_malformed_value_is_refused(given):
    with pytest.raises(InputError, match="Give"):
        choose_emulation(**given)


LOOK = """
import time
def look(page):
    page.goto("http://localhost/")
    return [time.strftime("%z", time.localtime(0)), *page.evaluate('''async () => {
        const here = "[new Date('2027-03-01T09:00').toISOString(), navigator.language, (1234.5).toLocaleString()]";
        const source = new Blob([`onconnect = event => event.ports[0].postMessage(${here})`]);
        const shared = new SharedWorker(URL.createObjectURL(source));
        const inWorker = await new Promise(done => { shared.port.onmessage = event => done(event.data) });
        const isPhone = [/Pixel 7/.test(navigator.userAgent), navigator.userAgentData.mobile, "ontouchstart" in window];
        return [eval(here), inWorker, innerWidth, isPhone];
    }''')]
"""


@pytest.mark.container
async def test_a_waiting_sandbox_takes_its_runs_zone_language_and_device_in_every_browser(tmp_path):
    job = f"""{LOOK}
def run(page):
    found = [look(page), look(page.context.new_page()), look(page.context.browser.new_page())]
    page.screenshot(path="out/page.png", full_page=True)
    page.tap("h1")
    assert page.viewport_size["width"] == 412
    shown = page.evaluate("[devicePixelRatio, navigator.maxTouchPoints, screen.orientation.type]")
    assert shown == [2.625, 1, "portrait-primary"], shown
    return [*found, look(page)]
"""
    script = f"""{LOOK}
import json
from playwright.sync_api import sync_playwright
with sync_playwright() as p:
    print(json.dumps(look(p.chromium.launch().new_page())))
"""
    web = Web({"http://localhost/": "<meta name=viewport content='width=device-width'><h1>Hello</h1>"})
    async with Sandbox.open(launch(emulation=Emulation("UTC", "en-US"))[1]) as sandbox:
        await sandbox.ready()
        for wrong, near in ((Emulation("Tokyo", "de"), "Asia/Tokyo"), (Emulation("UTC", "de", "Pixl 7"), "Pixel 7")):
            with pytest.raises(InputError, match=near):
                await sandbox.claim(on_connection=web, emulation=wrong)
        await sandbox.claim(on_connection=web, emulation=Emulation("Asia/Calcutta", "de-DE", "pixel 7"))
        found = [*(await run(sandbox, job)).value, (await run(sandbox, script)).value]
        await get_files(sandbox, tmp_path)
    here = ["2027-03-01T03:30:00.000Z", "de-DE", "1.234,5"]
    assert found == [["+0530", here, here, 412, [True] * 3]] * 5
    assert all("Accept-Language: de-DE,de" in head and "sec-ch-ua-mobile: ?1" in head for head in web.heads)
    assert struct.unpack(">I", (tmp_path / "page.png").read_bytes()[16:20])[0] == 1082
