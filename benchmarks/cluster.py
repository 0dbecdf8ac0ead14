"""Kubernetes beside Docker, and what a run takes on each side of the pipe. Prints Markdown tables.

It uses the cluster that KUBECONFIG names: `make bench-cluster`.
"""

import os
import re
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click
import pytest

from benchmarks.harness import Row, measure, table_lines
from benchmarks.rows.cold_run import CUSTOMERS, JOB
from tests.support.apps.django import DjangoAdmin
from tests.support.cli import Runner
from tests.support.cluster import kubectl, use_cluster
from tests.support.environment import isolate
from tests.support.postgres import Postgres
from tests.support.replicas import family
from tests.support.service import running_service
from tests.support.site import Site
from tests.support.waiting import wait_until

ENGINES = {"Docker": {"RUNNER_ENGINE": "docker"}, "Kubernetes": {"RUNNER_ENGINE": "kubernetes"}}
TICK_MS = 1000 / os.sysconf("SC_CLK_TCK")
PAGES, IDLE_SECONDS = 20, 10
# What carries the pipe and the state, where that is on this machine.
DAEMONS = {"cluster's daemons": ("kube", "etcd", "containerd"), "PostgreSQL": ("postgres",)}

# Stops after each stage, with its own figures, until the benchmark has taken the others.
STAGES = """
import pathlib, sys, time

def usage():
    ticks = memory = 0
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        try:
            ticks += sum(map(int, (process / "stat").read_text().rpartition(") ")[2].split()[11:15]))
            status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
            memory += sum(int(status.get(name, "0").split()[0]) for name in ("RssAnon", "RssShmem"))
        except OSError:
            pass
    return f"ticks={ticks}&memory={memory}"

def run(page):
    url, referee, pages, seconds = sys.argv[1:]
    for loads, pause in ((1, 0), (int(pages), 0), (0, int(seconds))):
        for _ in range(loads):
            page.goto(url)
        time.sleep(pause)
        page.request.get(f"{referee}?{usage()}")
"""


def cpu_ms(pids):
    """Of the processes, and of the children that they have waited for."""
    return TICK_MS * sum(sum(map(int, _read(pid, "stat").rpartition(") ")[2].split()[11:15])) for pid in pids)


def memory_mib(pids):
    """Proportional: a page that forked workers share is counted once."""
    lines = (line for pid in pids for line in _read(pid, "smaps_rollup").splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def _read(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def named(prefixes):
    """Not Docker's own containerd, nor its shims."""
    pids = {path.name for path in Path("/proc").glob("[0-9]*") if _read(path.name, "comm").startswith(prefixes)}
    return {pid for pid in pids if not re.search("/docker/|\0moby\0", _read(pid, "cmdline"))}


def resting_cpu():
    """Of each kind of daemon, in ms/s. A process that ends takes its CPU time with it, so that spoils a window."""

    def window():
        pids = {name: named(prefixes) for name, prefixes in DAEMONS.items()}
        before = {name: cpu_ms(pids[name]) for name in DAEMONS}
        time.sleep(IDLE_SECONDS)
        rates = {name: (cpu_ms(pids[name]) - before[name]) / IDLE_SECONDS for name in DAEMONS}
        return all(named(DAEMONS[name]) == pids[name] for name in DAEMONS) and rates

    wait_until(lambda: not kubectl("get", "pods", "--output", "name").stdout, 120, interval=0.5)
    return wait_until(window, 120)


def start_up_rows(runner, shop):
    url, job = shop.url("/admin/shop/order/"), runner.job(JOB)

    def cold(env):
        assert runner("run", shop.options, job, url, env=env).check().value == CUSTOMERS

    contenders = {name: lambda env=env: cold(env) for name, env in ENGINES.items()}
    yield Row("`runner run`, one signed-in page, cold", contenders, rounds=10, settle=lambda: time.sleep(2))

    def warm(service):
        assert service.run(JOB, args=[url]).value == CUSTOMERS

    with serving(runner, shop, "Docker", "--pool", 1) as one, serving(runner, shop, "Kubernetes", "--pool", 1) as two:

        def settle():
            time.sleep(2)
            one.wait_warm()
            two.wait_warm()

        contenders = {"Docker": lambda: warm(one), "Kubernetes": lambda: warm(two)}
        yield Row("the same through the service, from its warm pool", contenders, rounds=10, settle=settle)


def serving(runner, shop, engine, *options):
    options = ["--session", "shop", "--ca-file", shop.options[-1], *options]
    return running_service(runner, *options, env=ENGINES[engine])


def usage_of_a_run(service, referee, url):
    """For each party: CPU to start and load one page, for each further page, and for each idle second; and memory."""
    samples = []

    def sample(inside):
        ours = family(service.process.pid)
        figures = {"sandbox": inside, "runner": (cpu_ms(ours), memory_mib(ours))}
        samples.append(
            figures | {name: (cpu_ms(pids := named(how)), memory_mib(pids)) for name, how in DAEMONS.items()}
        )

    @referee.route("/")
    def stage(request):
        sample((int(request.query["ticks"]) * TICK_MS, int(request.query["memory"]) / 1024))
        return "ok"

    sample((0, 0))
    assert service.run(STAGES, args=[url, referee.url("/"), str(PAGES), str(IDLE_SECONDS)]).value is None
    wait_until(lambda: len(family(service.process.pid)) <= 3)
    return {
        party: (
            started[0] - before[0],
            (browsed[0] - started[0]) / PAGES,
            (idled[0] - browsed[0]) / IDLE_SECONDS,
            browsed[1] - before[1],
        )
        for party in samples[0]
        for before, started, browsed, idled in [[figures[party] for figures in samples]]
    }


def usage_lines(runner, shop, rounds):
    yield "| party | CPU to the first page | CPU for each further page | CPU while idle | memory |"
    yield "|---|---|---|---|---|"
    with closing(Site()) as referee, serving(runner, shop, "Kubernetes", "--pool", 0, "--allow", referee) as service:
        runs, rests = [], []
        for _ in range(rounds + 1):
            runs.append(usage_of_a_run(service, referee, shop.url("/admin/shop/order/")))
            rests.append(resting_cpu())  # This also sees the Pod's processes off before the next run.
        del runs[0]
        at_rest = memory_mib(family(service.process.pid))
    for party in runs[0]:
        start, page, idle, memory = map(statistics.median, zip(*(run[party] for run in runs), strict=True))
        yield f"| {party} | {start:,.0f} ms | {page:,.0f} ms | {idle:,.0f} ms/s | {memory:,.0f} MiB |"
    resting = (f"{name} {statistics.median(rest[name] for rest in rests):,.0f} ms/s" for name in DAEMONS)
    yield f"\nWith no run, the service holds {at_rest:,.0f} MiB."
    yield f"Included above, but spent with no run too: {', '.join(resting)}."


@click.command()
@click.option("--rounds", type=click.IntRange(2), help="Rounds for every row, in place of its own number.")
def main(rounds):
    with (
        tempfile.TemporaryDirectory() as name,
        pytest.MonkeyPatch.context() as patch,
        Postgres() as postgres,
        DjangoAdmin(tls=True) as shop,
        closing(Runner(Path(name))) as runner,
    ):
        isolate(patch, Path(name))
        patch.setenv("RUNNER_DATABASE_URL", postgres.url())
        runner("session", "import", "shop", shop.state, "--site", shop.name).check()
        with use_cluster(patch, Path(name)):
            click.echo("| work | contender | median (quartiles) | ratio (quartiles) | rounds |\n|---|---|---|---|---|")
            for row in start_up_rows(runner, shop):
                click.echo("\n".join(table_lines(row, measure(row, rounds or row.rounds))))
            click.echo("\n" + "\n".join(usage_lines(runner, shop, rounds or 3)))


if __name__ == "__main__":
    main()
