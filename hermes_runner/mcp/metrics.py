"""What `/metrics` shows. Every label comes from the project or from a closed set, and none from a request."""

from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hermes_runner.runner import Runner

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_UNKNOWN, _OTHER = "(unknown)", "(other)"  # No tool can have these names.
_MOST_TOOLS = 2000  # an MCP server can keep changing its list, perhaps because a caller asks it to
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300)
_STATES = ("starting", "idle", "busy")


class Metrics:
    def __init__(self, runner: Runner) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._runner = runner
        self._tools: set[str] = set()
        self._registry = registry = CollectorRegistry()
        self._calls = Counter("hermes_calls", "Calls that have ended.", ["tool", "outcome"], registry=registry)
        self._durations = Histogram(
            "hermes_call_duration_seconds",
            "How long calls took, with any wait for a worker or for approval.",
            ["tool"],
            buckets=_BUCKETS,
            registry=registry,
        )
        registry.register(_Sandboxes(runner))
        ProcessCollector(registry=registry)

    def count(self, name: str, outcome: str, seconds: float) -> None:
        tool = self._label(name)
        self._calls.labels(tool, str(outcome)).inc()
        self._durations.labels(tool).observe(seconds)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def _label(self, name: str) -> str:
        if name in self._tools:
            return name
        catalog = self._runner.catalog
        if name not in catalog.tools and name not in catalog.missing and name not in catalog.methods:
            return _UNKNOWN
        if len(self._tools) >= _MOST_TOOLS:
            return _OTHER
        self._tools.add(name)
        return name


class _Sandboxes(Collector):
    """Reads the runner's status at each scrape, so that calls pay nothing for these."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def collect(self) -> Iterator[Metric]:
        status = self._runner.status()
        in_state = Tally((worker["sandbox"], worker["state"]) for worker in status["workers"])
        queued = GaugeMetricFamily("hermes_queued_calls", "Calls that are waiting for a worker.", labels=["sandbox"])
        workers = GaugeMetricFamily("hermes_workers", "Live workers.", labels=["sandbox", "state"])
        restarts = CounterMetricFamily(
            "hermes_worker_restarts", "Workers that replaced a lost one.", labels=["sandbox"]
        )
        denials = CounterMetricFamily("hermes_denials", "Attempts that a sandbox refused.", labels=["sandbox"])
        for sandbox in status["sandboxes"]:
            name = sandbox["name"]
            queued.add_metric([name], sandbox["waiting"])
            restarts.add_metric([name], sandbox["restarts"])
            denials.add_metric([name], sandbox["denials"])
            for state in _STATES:
                workers.add_metric([name, state], in_state[name, state])
        yield from (queued, workers, restarts, denials)
