"""Prometheus metrics. No label holds anything that a client, a job or a page has chosen."""

from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_START_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
_RUN_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 15, 30, 60, 180, 600, 3600)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "runner", "registry": self.registry}
        self.live = Gauge("runs_live", "Runs of clients that are under way.", **ours)
        self.queued = Gauge("runs_queued", "Requests that wait for their turn.", **ours)
        self.warm = Gauge("pool_warm", "Waiting sandboxes that are ready.", **ours)
        self.disk = Gauge("files_bytes", "Input and output files that are held.", **ours)
        self.runs = Counter("runs", "Runs that have ended.", ["outcome"], **ours)
        self.requests = Counter("gate_requests", "Requests that runs made.", ["decision"], **ours)
        self.questions = Counter("questions", "Questions put to a person.", **ours)
        self.refusals = Counter("api_refusals", "API requests that were refused.", ["status"], **ours)
        self.crashes = Counter("worker_crashes", "Worker processes that died.", **ours)
        self.start = Histogram("start_seconds", "From a request to its run's start.", buckets=_START_BUCKETS, **ours)
        self.duration = Histogram("run_seconds", "From a run's start to its end.", buckets=_RUN_BUCKETS, **ours)

    def count(self, event: Mapping[str, Any]) -> None:
        if event["type"] == "audit" and event["event"].get("tier"):
            self.requests.labels(event["event"]["decision"]).inc()
        elif event["type"] == "waiting":
            self.questions.inc()
        elif event["type"] == "end":
            self.runs.labels(event["outcome"]).inc()
