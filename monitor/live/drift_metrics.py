"""The Prometheus metrics of drift."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from stlwatch.monitor.core.drift.events import Severity
from stlwatch.monitor.core.drift.status import DriftStatus

DRIFT_STATES = ("no-drift", "uncalibrated", "drift")


def drift_metrics(drift: DriftStatus) -> Iterator[Metric]:
    states = GaugeMetricFamily("stlwatch_drift_state", "1 for the state that the fleet is in.", labels=["state"])
    for state in DRIFT_STATES:
        states.add_metric([state], drift.state == state)
    yield states
    episodes = GaugeMetricFamily("stlwatch_drift_episodes", "Open drift episodes.", labels=["severity"])
    for severity in get_args(Severity):
        episodes.add_metric([severity], sum(episode.severity == severity for episode in drift.episodes))
    yield episodes
