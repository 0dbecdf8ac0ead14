"""No reply is stale on real apps: 50 steps on each, where each step uses only what earlier replies showed."""

import pytest

from tests.support import mcp_tasks
from tests.support.mcp import connect

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(1200)]

ROUNDS = 5
STEPS = {
    "gitea": lambda app: mcp_tasks.gitea_steps(app.create_repository()),
    "prefect": lambda app: mcp_tasks.PREFECT_STEPS,
    "superset": lambda app: mcp_tasks.SUPERSET_STEPS,
    "streamlit": lambda app: mcp_tasks.STREAMLIT_STEPS,
}


@pytest.mark.parametrize("name", STEPS)
async def test_each_reply_shows_what_its_step_led_to(request, name):
    app, stale = request.getfixturevalue(name), []
    login = ["--allow", app] if name == "streamlit" else app.options
    async with connect(login, getattr(mcp_tasks, f"{name}_rules")(app), "--approvals", "deny") as agent:
        for _ in range(ROUNDS):
            for step in STEPS[name](app):
                if step.shows not in (await mcp_tasks.take(agent, app, step)).page:
                    stale.append(step)
    assert stale == []
