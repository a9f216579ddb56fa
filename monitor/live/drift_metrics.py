"""The Prometheus metrics of drift."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from stlwatch.monitor.core.drift.status import DriftStatus

DRIFT_STATES = ("no-drift", "uncalibrated", "drift")


def drift_metrics(drift: DriftStatus) -> Iterator[Metric]:
    states = GaugeMetricFamily("stlwatch_drift_state", "1 for the state that the fleet is in.", labels=["state"])
    for state in DRIFT_STATES:
        states.add_metric([state], drift.state == state)
    yield states
