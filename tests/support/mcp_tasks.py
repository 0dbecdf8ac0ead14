"""Ten-step tasks on real apps, for the benchmark and for the test that no reply is stale."""

from typing import NamedTuple


class Step(NamedTuple):
    """`element` is a path for "navigate". `shows` is on the page once the step has had its effect, and not before."""

    tool: str
    element: str
    shows: str
    text: str | None = None


async def take(agent, app, step):
    if step.tool == "navigate":
        return await agent.call("navigate", url=app.url(step.element))
    typed = {"text": step.text} if step.text else {}
    return await agent.call(step.tool, target=await agent.find(step.element), **typed)


def gitea_rules(gitea):
    """What opening, commenting on and closing an issue takes."""
    writes = [f"POST {gitea.name}/*/*/issues/{path}" for path in ("new", "*/comments")]
    return ["--read", f"POST {gitea.name}/-/fetch-redirect", *(["--write", rule] for rule in writes)]


def gitea_steps(repository):
    """Open an issue, comment on it, close it, and see the list."""
    return [
        Step("navigate", f"/{repository}", 'link "Issues 1"'),
        Step("click", 'link "Issues 1"', "New Issue"),
        Step("click", 'link "New Issue"', "Create Issue"),
        Step("type", 'textbox "Title"', "ignores accents", "Search ignores accents"),
        Step("type", 'textbox "Leave a comment"', "misses café", "Searching for cafe misses café."),
        Step("click", 'button "Create Issue"', "Close Issue"),
        Step("type", 'textbox "Leave a comment"', "Close with Comment", "Fixed by the new analyser."),
        Step("click", 'button "Comment"', "1 comment"),
        Step("click", 'button "Close Issue"', "Reopen"),
        Step("click", 'link "Issues 1"', "1 Closed"),
    ]


def prefect_rules(prefect):
    paths = ["**", "ui/flow_runs/count-task-runs", "ui/flows/next-runs", "ui/flows/count-deployments"]
    paths += [f"{kind}/{verb}" for kind in ("deployments", "variables") for verb in ("filter", "count", "paginate")]
    return [["--read", f"POST {prefect.name}/api/{path}"] for path in paths]


# Find why a run failed, and look at its deployment.
PREFECT_STEPS = [
    Step("navigate", "/v2/flows", "nightly-report"),
    Step("click", 'link "Runs"', "2 Flow runs"),
    Step("click", 'tab "Task Runs"', "extract-"),
    Step("type", 'textbox "Search by task run name"', "0 Task runs", "load"),
    Step("click", 'link "Deployments"', "1 Deployment"),
    Step("click", 'link "nightly"', "Not Ready"),
    Step("click", 'tab "Parameters"', "boolean"),
    Step("click", 'tab "Configuration"', "Pull Steps"),
    Step("click", 'link "Variables"', "Add a variable"),
    Step("click", 'link "Work Pools"', "work pool"),
]


def superset_rules(superset):
    return ["--read", f"POST {superset.name}/api/v1/chart/data"]


# Find a chart, its dataset and its dashboard.
SUPERSET_STEPS = [
    Step("navigate", "/superset/welcome/", "Total revenue"),
    Step("click", 'button "Charts"', "Pie Chart"),
    Step("type", 'textbox "Type a value"', "region", "region"),
    Step("click", 'button "Bulk select"', "1-1 of 1"),
    Step("click", 'button "Datasets"', "Physical"),
    Step("click", 'combobox "Type"', "Virtual"),
    Step("click", 'button "Dashboards"', "Published"),
    Step("click", 'combobox "Owner"', "Alice Test"),
    Step("click", 'button "Charts"', "Revenue by region"),
    Step("navigate", "/databaseview/list/", "sqlite"),
]


def streamlit_rules(streamlit):
    return ["--write", f"WS {streamlit.name}/_stcore/stream"]


# All that it shows comes over a WebSocket.
STREAMLIT_STEPS = [
    Step("navigate", "/", "Delete all stock"),
    Step("click", 'combobox "Region"', "South"),
    Step("click", 'option "South"', '"95"'),
    Step("type", 'textbox "Note"', "Recount", "Recount"),
    Step("click", 'button "Save note"', "Saved"),
    Step("click", 'combobox "Region"', 'option "North"'),
    Step("click", 'option "North"', '"812"'),
    Step("click", 'button "Save note"', "Saved"),
    Step("click", 'combobox "Region"', 'option "South"'),
    Step("click", 'option "South"', '"95"'),
]
