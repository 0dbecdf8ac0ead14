"""Many runs at once, and many runs through one service."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.containers import assert_no_container, containers_made_by
from tests.support.ledger import WRITER
from tests.support.replicas import family
from tests.support.service import running_service
from tests.support.soak import trials
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(180 * trials(1, 40))

VISITOR = "import sys\ndef run(page): return page.goto(sys.argv[1]).text()"


def test_runs_at_once_share_a_login_and_keep_their_own_logs(site, runner, state_file):
    app = site()
    runner("session", "import", "work", state_file(app, cookies={"sid": (sid := "s" * 32)}), "--site", app).check()
    options = ["--session", "work", "--write", f"POST {app}/entry/**"]
    names = [f"job{number}" for number in range(trials(2, 10))]
    started = [runner.start_job(WRITER, *options, args=[app.url("/"), name, 20]) for name in names]
    for name, running in zip(names, started, strict=True):
        result = running.wait(600).check()
        written = [event["resource"] for event in result.requests if event["method"] == "POST"]
        assert (result.value, written) == (20, [f"/entry/{name}/{number}" for number in range(20)])
        assert_no_container(result.run_id)
    assert [request.cookies for request in app.seen(method="POST")] == [{"sid": sid}] * 20 * len(names)
    runner("audit", "verify").check()


def at_rest(service):
    """With one warm sandbox waiting and nothing else: the memory (MB) and descriptors of the service's processes."""
    service.wait_warm()
    # The service, its fork server and resource tracker, and one worker.
    wait_until(lambda: len(family(service.process.pid)) == 4, 120)
    pids = family(service.process.pid)
    wait_until(lambda: len(containers_made_by(*pids)) == 1)
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages // 256, sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids)


@pytest.mark.threat("noisy-run")
@pytest.mark.docker
def test_a_service_stays_flat(runner, site):
    app, count = site(), trials(4, 500)
    with running_service(runner, "--pool", 1, "--allow", app) as service, ThreadPoolExecutor(2) as clients:

        def visit(_):
            events = service.run(VISITOR, args=[app.url("/")])
            assert "ok" in events.value
            assert_no_container(events.end["run_id"])

        # It keeps the events of its last 200 runs, so the second half is the one to measure.
        list(clients.map(visit, range(count // 2)))
        memory, descriptors = at_rest(service)
        list(clients.map(visit, range(count // 2)))

        # What a run held is let go a moment after it has ended.
        def settled():
            print(f"{count} runs; MB and descriptors after each half:", (memory, descriptors), now := at_rest(service))
            return now[0] <= memory + 15 and now[1] <= descriptors + 2

        wait_until(settled, interval=1)
