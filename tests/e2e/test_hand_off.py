"""A person signs in, watches and takes over, through the live view in a second browser."""

import html
import json
import re

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from tests.support.console import (  # noqa: F401
    LINK,
    NO_SCREEN,
    PHONE,
    button,
    chromium,
    totp,
    unlock,
    visit,
    wait_for_colour,
    wait_for_page,
)
from tests.support.containers import assert_no_container
from tests.support.mcp import connect, connect_to_service
from tests.support.service import running_service
from tests.support.site import Response
from tests.support.stores import on_disk
from tests.support.waiting import wait_until

# ruff: noqa: F811

RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 200)


def coloured(colour, body=""):
    return f'<body style="margin: 0; height: 100vh; background: rgb{colour}">{body}'


def enrol(gitea, name):
    """A new account with TOTP and a private repository. Returns the TOTP secret."""
    with gitea.client() as client:

        def post(path, **fields):
            token = re.search(r'name="_csrf" value="([^"]*)"', client.get(path).text)
            assert client.post(path, data={"_csrf": token[1] if token else "", **fields}).is_redirect, path

        password = {"password": gitea.password, "retype": gitea.password}
        post("/user/sign_up", user_name=name, email=f"{name}@{gitea.host}", **password)
        with gitea.client(auth=(name, gitea.password)) as api:
            api.post("/api/v1/user/repos", json={"name": "vault", "private": True}).raise_for_status()
        path = "/user/settings/security/two_factor/enroll"
        form = html.unescape(client.get(path).text)
        secret = re.search(r"\b[A-Z2-7]{32,}\b", form)[0]
        token = re.search(r'name="_csrf" value="([^"]*)"', form)
        assert client.post(path, data={"_csrf": token[1] if token else "", "passcode": totp(secret)}).is_redirect
    return secret


def wait_for_form(page, unlike=0):
    """Until the picture has a blue button of Gitea's, of another size than the last. Returns its size."""
    count = """(unlike) => {
        const canvas = document.querySelector("canvas");
        const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        let size = 0;
        for (let at = 0; at < data.length; at += 4) size += data[at] < 90 && data[at + 2] > 175;
        return size > 1500 && Math.abs(size - unlike) > unlike / 2 && size;
    }"""
    return page.wait_for_function(count, arg=unlike, polling=200).json_value()


@pytest.mark.threat("password-seen")
def test_a_signed_out_run_goes_on_after_a_sign_in_with_totp(runner, runner_home, gitea, state_file, visit):
    secret = enrol(gitea, "agent")
    stale = state_file(gitea, cookies={"i_like_gitea": "0123456789abcdef"})
    runner("session", "import", "work", stale, "--site", gitea, "--signed-out", "/user/login", "--shared").check()
    job = f"""
        def run(page):
            page.goto("{gitea.url("/user/settings")}")
            cookies = [cookie["value"] for cookie in page.context.cookies() if cookie["name"] == "i_like_gitea"]
            return page.input_value("#username"), page.goto("{gitea.url("/agent/vault")}").status, cookies
    """
    with running_service(runner, "--session", "work", "--pool", 1) as service:
        run_id = service.start(job)["run_id"]
        page = visit(service.url, service.approver_token)
        button(page, "Sign in…").click()
        expect(page.locator("[name=url]")).to_have_value(gitea.url("/user/login"))
        button(page, "Open the browser").click()
        wait_for_page(page, "/user/login")
        sign_in_id = page.url.rpartition("/")[2]
        assert service.client.get(f"/v1/runs/{sign_in_id}").status_code == 404

        first_form = wait_for_form(page)
        page.get_by_label("Keyboard for the page").focus()
        page.keyboard.type("agent")
        page.keyboard.press("Tab")
        page.keyboard.insert_text(gitea.password)
        page.keyboard.press("Enter")
        wait_for_page(page, "/user/two_factor")
        wait_for_form(page, unlike=first_form)
        button(page, "Save sign-in").click()
        expect(page.get_by_text("still asks for a password or a code")).to_be_visible()

        page.get_by_label("Keyboard for the page").focus()
        page.keyboard.type(totp(secret) + "\n")
        expect(page.locator(".where")).to_have_text(gitea.url("/"))
        button(page, "Save sign-in").click()
        expect(page.get_by_text("Session work is stored")).to_be_visible()
        name, status, [seen_by_job] = service.result(run_id)["value"]
        log = service.approver.get(f"/v1/runs/{sign_in_id}/audit").text
        output = service.process.stderr

    assert (name, status) == ("agent", 200)
    assert runner("session", "list", "--json").json[0]["shared"]
    [real] = [c["value"] for c in runner("session", "export", "work").json["cookies"] if c["name"] == "i_like_gitea"]
    assert real != seen_by_job
    posts = [(e["resource"], e["reason"]) for e in map(json.loads, log.splitlines()) if e.get("method") == "POST"]
    assert posts == [("/user/login", "sign_in"), ("/user/two_factor", "sign_in")]
    for hidden in (gitea.password, real, service.approver_token):
        assert hidden not in log + output and hidden.encode() not in on_disk(runner_home)
    assert_no_container(sign_in_id)


def test_a_scripts_sign_in_is_handed_to_a_person_for_the_code(runner, gitea, visit, tmp_path):
    secret = enrol(gitea, "scripted")
    (tmp_path / "credentials").write_text(f"PASSWORD={gitea.password}")
    script = runner.job("""
        import os

        def run(page):
            page.fill("#user_name", "scripted")
            page.fill("#password", os.environ["PASSWORD"])
            page.keyboard.press("Enter")
    """)
    options = ["--script", script, "--credentials", "cat credentials", "--no-check"]
    command = runner.start("session", "login", "work", gitea.url("/user/login"), *options, env=NO_SCREEN, terminal=True)
    page = visit(command.wait_for(LINK)[0])
    wait_for_page(page, "/user/two_factor")
    page.get_by_label("Keyboard for the page").focus()
    page.keyboard.type(totp(secret) + "\n")
    expect(page.locator(".where")).to_have_text(gitea.url("/"))
    button(page, "Save sign-in").click()
    assert "cookie i_like_gitea" in command.wait().check().stdout


def test_with_no_screen_a_phone_signs_in_through_a_single_sign_on_pop_up(runner, site, visit):
    app, sso = site(), site()
    start = f"""<button style="width: 100%; height: 90%; opacity: 0"
        onclick="window.open('{sso.url("/form")}')"></button>"""
    app.route("/", coloured(RED, start), headers={"set-cookie": "sid=of-a-visitor-0123456789; HttpOnly"})
    form = '<form method="post"><input name="password" type="password" autofocus></form>'
    sso.route("/form", coloured(BLUE, form), method="GET")
    sso.route("/form", Response("", 303, {"location": app.url("/back"), "set-cookie": "idp=of-the-idp"}), method="POST")
    tokens = {"access_token": "real-access-token-0123456789", "refresh_token": "real-refresh-token-0123456789"}
    app.route("/token", tokens | {"token_type": "Bearer", "expires_in": 3600})
    script = """<script>(async () => {
        const body = new URLSearchParams("grant_type=authorization_code");
        const reply = await fetch("/token", {method: "POST", body});
        localStorage.tokens = await reply.text();
        opener.location = "/home";
        close();
    })()</script>"""
    app.route("/back", script, headers={"set-cookie": "sid=real-cookie-0123456789; HttpOnly"})
    app.route("/home", coloured(GREEN))

    command = runner.start("session", "login", "work", app.url("/"), env=NO_SCREEN)
    page = visit(command.wait_for(LINK)[0], **PHONE)
    wait_for_colour(page, RED)
    page.wait_for_function("() => document.querySelector('canvas').width < 400")
    page.locator("canvas").tap()
    expect(page.get_by_text("did not load: the site is not allowed")).to_be_visible()
    assert sso.connections == 0
    button(page, "Save sign-in").tap()
    expect(page.get_by_text("nothing that it did not have on the first page")).to_be_visible()
    button(page, "Allow for this sign-in").tap()
    wait_for_colour(page, BLUE)
    expect(page.locator(".where")).to_have_text(sso.url("/form"))
    button(page, "Keyboard").tap()
    page.keyboard.insert_text("pässwort")
    page.keyboard.insert_text("\n")
    wait_for_colour(page, GREEN)
    button(page, "Save sign-in").tap()
    expect(page.get_by_text("You are signed in")).to_be_visible()
    expect(page.get_by_text("This run only")).to_be_visible()

    assert f"Token endpoint: {app.url('/token')}" in command.wait().check().stdout
    assert sso.seen("/form", "POST")[0].form["password"] == "pässwort"
    stored = runner("session", "export", "work").json
    assert [(cookie["name"], cookie["value"]) for cookie in stored["cookies"]] == [("sid", "real-cookie-0123456789")]
    assert tokens.items() <= json.loads(stored["origins"][0]["localStorage"][0]["value"]).items()


@pytest.mark.threat("watch-link")
def test_watch_shows_a_job_and_takes_its_answer_but_no_input(runner, site, visit):
    app, chat = site(), site()
    app.route("/", coloured(RED, """<script>onclick = onkeydown = () => fetch("/touched")</script>"""))
    app.route("/second", coloured(BLUE))
    job = f"""
        def run(page):
            page.goto("{app.url("/")}")
            page.evaluate("fetch('/pay?card=4242', {{method: 'POST', body: new URLSearchParams('amount=12')}})")
            page.evaluate("open('/second')")
            page.wait_for_timeout(120_000)
    """
    command = runner.start_job(job, "--allow", app, "--watch", env=NO_SCREEN | {"RUNNER_WEBHOOK": chat.direct_url("/")})
    page = visit(command.wait_for(LINK)[0])
    wait_for_colour(page, RED)
    assert page.url.endswith(f"#/run/{command.run_id}")
    page.locator("canvas").click()
    expect(page.get_by_text("This link cannot answer it")).to_be_visible()
    assert "amount" not in page.content()
    button(page, "Unlock").click()
    unlock(page, runner("token", "--approver").stdout)
    expect(page.get_by_role("row", name="amount 12")).to_be_visible()
    assert "wants to send this request" in wait_until(lambda: chat.requests)[0].json["text"]
    assert app.seen("/pay") == []
    button(page, "Approve once").click()
    wait_for_colour(page, BLUE)
    expect(page.locator(".where")).to_have_text(app.url("/second"))
    expect(page.locator(".event", has_text="Approved")).to_contain_text("/pay")

    button(page, f"Stop run {command.run_id}").click()
    button(page, "Stop the run").click()
    command.wait().check(130)
    assert len(app.seen("/pay")) == 1 and app.seen("/touched") == []


@pytest.mark.threat("takeover-race")
def test_a_person_takes_over_while_the_agents_tools_are_locked(runner, site, visit):
    app = site()
    check = """<input aria-label="Answer" style="width: 100%; height: 90%; opacity: 0"
        onkeydown="event.key == 'Enter' && confirm('Sure?') && (location = '/passed?answer=' + value)">"""
    app.route("/", coloured(RED, check))
    app.route("/passed", coloured(GREEN, "<h1>You are human</h1>"))
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(connect("--allow", app, env={"DISPLAY": "", "WAYLAND_DISPLAY": ""})) as agent,
    ):
        portal.call(lambda: agent.call("navigate", url=app.url("/")))
        asking = portal.start_task_soon(lambda: agent.call("ask_person", reason="Please solve <b>this</b>"))
        [question] = wait_until(lambda: json.loads(runner("approvals", "--json").stdout), 60)
        page = visit(re.search(LINK, json.dumps(question).replace('"', " "))[0])
        expect(page.get_by_role("article")).to_contain_text("Please solve <b>this</b>")
        wait_for_colour(page, RED)
        locked = portal.call(lambda: agent.attempt("navigate", url=app.url("/meanwhile")))
        assert locked.failed and "A person has this page" in locked.notes

        page.locator("canvas").click()
        page.keyboard.type("W7x\n")
        expect(page.get_by_text("The page says: Sure?")).to_be_visible()
        button(page, "OK").click()
        wait_for_colour(page, GREEN)
        button(page, "Hand back").click()
        reply = asking.result(60)
        expect(page.get_by_text("You have the page")).to_be_hidden()

    assert "You are human" in reply.page and not re.search(LINK, reply.notes + reply.page + agent.stderr)
    assert app.seen("/passed")[0].query_string == "answer=W7x" and app.seen("/meanwhile") == []
    request, start, end = [event for event in agent.events if event["action"].startswith("takeover")]
    assert [request["action"], start["action"], end["action"]] == ["takeover.request", "takeover.start", "takeover.end"]
    assert end["driven_by"] == [start["by"]] == [end["human_approval"]["by"]]


def test_a_person_takes_over_from_a_client_of_the_service(runner, site, visit):
    app = site()
    app.route("/", coloured(RED, """<script>onclick = () => location = "/passed"</script>"""))
    app.route("/passed", coloured(GREEN, "<h1>You are human</h1>"))
    with (
        running_service(runner, "--allow", app, "--pool", 0) as service,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(connect_to_service(service)) as call,
    ):
        portal.call(lambda: call("navigate", url=app.url("/")))
        asking = portal.start_task_soon(lambda: call("ask_person", reason="Please click"))
        page = visit(service.url, service.approver_token)
        page.get_by_role("link", name="Take over").click()
        wait_for_colour(page, RED)
        page.locator("canvas").click()
        wait_for_colour(page, GREEN)
        button(page, "Hand back").click()
        reply = asking.result(60)

    assert not reply.failed and "You are human" in reply.page
    assert service.approver_token not in reply.notes + reply.page


def test_mcp_watch_follows_the_agent_into_a_fresh_sandbox(runner, site, visit):
    app = site()
    app.route("/red", coloured(RED))
    app.route("/blue", coloured(BLUE))
    server = connect("--allow", app, "--watch", "--task", "Look", env={"DISPLAY": "", "WAYLAND_DISPLAY": ""})
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(server) as agent:
        portal.call(lambda: agent.call("navigate", url=app.url("/red")))
        address = wait_until(lambda: re.search(r"the console is at (\S+)", agent.stderr), 60)[1]
        page = visit(address, runner("token", "--approver").stdout)
        page.get_by_role("link", name="Look").click()
        wait_for_colour(page, RED)
        portal.call(agent.call, "close")
        expect(page.get_by_text("Finished")).to_be_visible()
        portal.call(lambda: agent.call("navigate", url=app.url("/blue")))
        page.get_by_role("link", name="Waiting").click()
        page.get_by_role("link", name="Look").click()
        wait_for_colour(page, BLUE)
    assert not re.search(LINK, agent.stderr)
