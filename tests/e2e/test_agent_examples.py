"""The agent examples on Gitea. The model's API is a scripted stand-in; all else is real."""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from browser_runner.sandbox.engine import open_engine
from browser_runner.settings import Settings
from tests.support.apps.base import installed
from tests.support.apps.gitea import ISSUES
from tests.support.containers import engine

EXAMPLES = Path(__file__).parents[2] / "examples"
KEY = "sk-test-0123456789abcdefghijklmnopqrstuv"

# Loaded into the agent's Python. It notes and refuses any look-up or connection that is not for loopback.
LOOPBACK_ONLY = """
import sys

def guard(event, arguments):
    host = None
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in (None, "127.0.0.1", b"127.0.0.1"):
        print("OUTSIDE CALL", host, file=sys.stderr)
        raise OSError("not loopback")

sys.addaudithook(guard)
"""

pytestmark = pytest.mark.timeout(360)


@pytest.fixture
def model(site):
    """Speaks OpenAI's chat API. Each of `script` is given the latest message's text, and returns the reply."""
    server = site("127.0.0.1")
    server.script = []

    @server.route("/v1/chat/completions")
    def complete(request):
        content = request.json["messages"][-1]["content"]
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        message = {"role": "assistant", "content": json.dumps(server.script.pop(0)(text))}
        choices = [{"index": 0, "finish_reason": "stop", "message": message}]
        return {"id": "1", "object": "chat.completion", "created": 0, "model": "scripted", "choices": choices}

    return server


@pytest.fixture
def login(runner, gitea):
    """Stores the session "gitea", and gives its real cookie."""
    state = gitea.sign_in()
    runner("session", "import", "gitea", state, "--site", gitea.name).check()
    return next(each["value"] for each in json.loads(state.read_text())["cookies"] if each["name"] == "i_like_gitea")


def titles_in(text):
    return "; ".join(title for title in ISSUES if title in text)


def test_browser_use_reads_a_private_repository_and_reaches_nothing_else(gitea, login, model, site, tmp_path):
    elsewhere, found = site(), []

    def step(**action):
        return {"evaluation_previous_goal": "", "memory": "", "next_goal": "", "action": [action]}

    model.script = [
        lambda text: step(navigate={"url": gitea.url("/demo/notes/issues")}),
        lambda text: found.append(titles_in(text)) or step(navigate={"url": elsewhere.url("/collect")}),
        lambda text: found.append(text) or step(done={"text": found[0], "success": True}),
    ]
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    settings = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": model.url("/v1")}
    folders = dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME"), str(tmp_path))
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{installed("browser-use/bin/python")}" "$@"')
    python.chmod(0o700)

    command = [
        sys.executable,
        EXAMPLES / "browser-use/main.py",
        "--python",
        python,
        "--session",
        "gitea",
        "List issues",
    ]
    done = subprocess.run(command, env=os.environ | settings | folders, capture_output=True, text=True, timeout=330)

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[-1] == "; ".join(ISSUES)
    assert "Refused by the runner's gate" in found[1]
    assert elsewhere.connections == 0
    assert f"--allow {elsewhere.name}" in done.stderr
    assert "OUTSIDE CALL" not in done.stderr
    assert not any(login.encode() in request.body for request in model.requests)


def build_offline(folder):
    """Build the example's Dockerfile as it is, on a base in which pip finds its packages already there."""
    context = io.BytesIO()
    dockerfile = f"""FROM {open_engine(Settings()).build_image()}
COPY packages /opt/packages
RUN echo /opt/packages > "$(echo /opt/venv/lib/*/site-packages)/packages.pth"
""".encode()
    with tarfile.open(fileobj=context, mode="w") as archive:
        archive.add(installed("agent-inside/.installed").parent, "packages")
        (entry := tarfile.TarInfo("Dockerfile")).size = len(dockerfile)
        archive.addfile(entry, io.BytesIO(dockerfile))
    context.seek(0)
    offline = {"network_mode": "none", "rm": True, "forcerm": True}
    base, _ = engine().images.build(fileobj=context, custom_context=True, **offline)
    built, _ = engine().images.build(
        path=str(folder), buildargs={"BASE": base.id}, tag="browser-runner-test:agent", **offline
    )
    return built.tags[0]


@pytest.mark.docker
def test_an_agent_inside_uses_a_key_and_a_login_that_it_never_holds(runner, gitea, login, model):
    def click_issues(text):
        return {"click": re.search(r'link "Issues 3" \[ref=(\w+)\]', text)[1]}

    model.script = [click_issues, lambda text: {"answer": titles_in(text)}]
    options = ["--image", build_offline(EXAMPLES / "agent-inside"), "--session", "gitea"]
    options += ["--secret", f"OPENAI_API_KEY={model.name}", "--read", f"POST {model.name}/v1/chat/completions"]
    options += ["--env", f"OPENAI_BASE_URL={model.url('/v1')}"]
    job = [EXAMPLES / "agent-inside/agent.py", gitea.url("/demo/notes"), "List the open issues"]

    result = runner("run", options, job, env={"OPENAI_API_KEY": KEY}, timeout=330).check()

    assert result.value == "; ".join(ISSUES)
    assert [request.headers["authorization"] for request in model.requests] == [f"Bearer {KEY}"] * 2
    assert not any(login.encode() in request.body or request.cookies for request in model.requests)
    assert KEY not in str(result) + json.dumps(result.events)
