"""`runner browse`: browsers that last between commands, and the job that their steps make."""

import json
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from playwright._impl._driver import compute_driver_executable

from browser_runner.cli.browse import browse as group
from browser_runner.cli.browse_verbs import MISSING, OPTIONAL_VERBS, VERBS
from browser_runner.mcp import tools
from tests.support.containers import assert_no_container
from tests.support.mcp import ref_in
from tests.support.site import Response

FORM = """<title>Order</title><form method="post" action="/orders" onsubmit="return confirm('Sure?')">
<input name="note" aria-label="Note"> <input name="word" type="password" aria-label="PIN">
<select name="size" aria-label="Size"><option>S<option>L</select> <input name="gift" type="checkbox" aria-label="Gift">
<input type="file" aria-label="Attach" onchange="this.files[0].text().then(text => this.form.text.value = text)">
<input name="text" type="hidden"> <button>Order</button></form>
<button onclick="fetch('/wipe', {method: 'DELETE'})">Wipe</button> <p>&#x202e;reversed"""
DONE = '<a href="/receipt.txt">Receipt</a> <a href="/help" target="_blank">Help</a>'


@pytest.fixture
def browse(runner):
    yield lambda *words: runner("browse", *words)
    runner("browse", "close-all").check()


@pytest.mark.threat("browse-socket", "saved-job")
def test_a_task_by_commands_runs_again_as_a_job(browse, runner, runner_home, site, tmp_path):
    app, job, given, audit = site(), tmp_path / "order.py", tmp_path / "card.txt", tmp_path / "audit"
    given.write_text("Happy birthday")
    app.route("/", FORM)
    app.route("/orders", DONE)
    app.route("/help", "Ask us")
    app.route("/receipt.txt", Response("Paid", headers={"content-disposition": "attachment"}))
    options = ["--allow", app, "--write", f"POST {app}/orders", "--in", given, "--approvals", "deny"]
    note = '- it\'s "here" {0}\\'

    page = browse("open", app.url("/"), options, "--save-job", job, "--audit", audit).check().stdout
    assert "\u202e" not in page and "reversed" in page
    assert "about:blank" in browse("-s=other", "open").check().stdout
    assert browse("list").stdout.split() == ["default", "other"]
    assert stat.S_IMODE((runner_home / "browse").stat().st_mode) == 0o700

    browse("fill", ref_in(page, '"Note"'), note).check()
    browse("fill", ref_in(page, '"PIN"'), "hunter").check()
    browse("type", "2").check()
    browse("select", ref_in(page, '"Size"'), "L").check()
    assert "[checked]" in browse("check", ref_in(page, '"Gift"')).check().stdout
    assert "`runner browse upload`" in browse("click", ref_in(page, '"Attach"')).check().stdout
    browse("upload", given).check()
    browse("click", ref_in(page, 'button "Order"')).check()
    done = browse("dialog-accept").check().stdout
    assert "SENT #1, POST" in done
    browse("click", ref_in(done, '"Receipt"')).check()
    assert "Paid" in browse("read-file", "receipt.txt").check().stdout
    browse("click", ref_in(done, '"Help"')).check()
    assert "Ask us" in browse("tab-select", "1").check().stdout
    browse("screenshot", "--filename", tmp_path / "page.png").check()
    assert (tmp_path / "page.png").read_bytes().startswith(b"\x89PNG")

    assert "hunter" not in job.read_text() and stat.S_IMODE(job.stat().st_mode) == 0o600
    passwords = ["--env", "PASSWORD_1=hunter", "--env", "PASSWORD_2=2"]
    assert "Ask us" in runner("run", options, passwords, "--out", tmp_path / "out", job).check().stdout
    assert (tmp_path / "out/receipt.txt").read_text() == "Paid"
    order = {"note": note, "word": "hunter2", "size": "L", "gift": "on", "text": "Happy birthday"}
    assert [request.form for request in app.seen("/orders")] == [order, order]

    page = browse("open", app.url("/")).check().stdout
    assert "REFUSED #1, DELETE" in browse("click", ref_in(page, '"Wipe"')).check(3).stdout
    assert "must be a ref" in browse("click", "#wipe").check(1).stdout
    assert "no such tool" in browse("eval", "() => 1").check(1).stdout
    assert app.seen("/wipe") == []

    browse("close").check()
    end = json.loads(audit.read_text().splitlines()[-1])
    assert end["action"] == "run.end"
    assert_no_container(end["run_id"])
    assert "No browser named default is open" in browse("snapshot").check(2).stderr


def test_bad_input_starts_nothing(browse):
    assert "public suffix" in browse("open", "--allow", "*.com").check(2).stderr
    assert "a browser's name" in browse("-s", "../x", "open").check(2).stderr
    assert "the login stays outside" in browse("state-save").check(2).stderr
    assert browse("list").check().stdout == "No browser is open.\n"
    skill = browse("skill").check().stdout
    assert skill.startswith("---\nname: runner-browse") and "| `fill target text --submit` |" in skill


def test_every_verb_of_playwrights_cli_is_taken_or_has_a_reason_and_fits_its_tool():
    package = Path(compute_driver_executable()[1]).parent
    theirs = json.loads((package / "lib/tools/cli-client/help.json").read_text())["commands"].keys()
    missing = theirs - set(group.list_commands(None)) - {"config-print", "tray"}
    assert [verb for verb in missing if verb.partition("-")[0] not in MISSING] == []

    known = (*tools.STANDARD, *tools.OPTIONAL, *tools.VISION, *tools.SHELL_ONLY, tools.ASK_PERSON, tools.READ_WEB)
    for name, verb in (VERBS | OPTIONAL_VERBS).items():
        [tool] = [tool for tool in known if tool.name == f"browser_{verb.tool}"]
        given = {parameter.name for parameter in group.get_command(None, name).params} | set(map(str.lower, verb.fixed))
        assert set(map(str.lower, tool.required)) <= given <= set(map(str.lower, tool.arguments)), name


def test_a_command_imports_nothing_slow():
    code = "import sys, browser_runner.cli.browse; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "pydantic", "sqlite3", "browser_runner.run.spec", "browser_runner.mcp"} & set(modules)
