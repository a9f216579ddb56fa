"""Prometheus metrics. No label names a stream or holds a formula, and anchors are capped, so series are too."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from stlwatch.monitor.core.events import EVENT_TYPES, Event, Explained
from stlwatch.monitor.core.status import Status

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_LATEST
DRIFT_STATES = ("no-drift", "uncalibrated", "drift")


@dataclass(eq=False)
class _Scrape:
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


class Metrics:
    """Counters count from the start of the process."""

    def __init__(self, start: Status) -> None:
        self._start = start
        self._registry = registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> prometheus_client.Counter:
            return prometheus_client.Counter(f"stlwatch_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str) -> prometheus_client.Gauge:
            return prometheus_client.Gauge(f"stlwatch_{name}", text, registry=registry)

        self._events = counter("events", "Events raised.", "type")
        self._explanations = counter(
            "explanations", "Searches ended, by the anchor's source or why there is none.", "outcome"
        )
        self.shed = counter("searches_shed", "Searches dropped because the workers were behind.")
        self.failed = counter("searches_failed", "Searches whose worker failed or died.")
        self.waiting = gauge("searches_waiting", "Searches in the queue.")
        self.lag = gauge("consumer_lag_records", "Records on the topic that are not read yet.")
        self.search_seconds = prometheus_client.Histogram(
            "stlwatch_search_seconds", "Time of one search.", registry=registry
        )
        for kind in EVENT_TYPES:
            self._events.labels(kind)

    def count(self, events: Sequence[Event]) -> None:
        for kind, count in Counter(event.type for event in events).items():
            self._events.labels(kind).inc(count)
        for outcome in (event.source or event.status for event in events if isinstance(event, Explained)):
            self._explanations.labels(outcome).inc()

    def render(self, status: Status) -> bytes:
        scrape = prometheus_client.CollectorRegistry()
        scrape.register(_Scrape([*self._of_engine(status), *self._registry.collect()]))
        return prometheus_client.generate_latest(scrape)

    def _of_engine(self, status: Status) -> Iterator[Metric]:
        for name, field, text in (
            ("samples", "samples", "Samples accepted."),
            ("rejected", "rejected", "Records that could not be used."),
            ("windows", "windows", "Samples that ended a full window."),
            ("covered_windows", "covered", "Windows inside some baseline anchor."),
        ):
            yield CounterMetricFamily(f"stlwatch_{name}", text, getattr(status, field) - getattr(self._start, field))
        yield GaugeMetricFamily("stlwatch_streams", "Streams remembered.", status.streams)
        drift = GaugeMetricFamily("stlwatch_drift_state", "1 for the state that the fleet is in.", labels=["state"])
        for state in DRIFT_STATES:
            drift.add_metric([state], status.drift.state == state)
        yield drift
        labels = ["anchor", "decision", "kind", "provisional"]
        for name, field, text in (
            (
                "certified_precision_ratio",
                "precision_lower",
                "The lower bound that an anchor was certified with.",
            ),
            ("live_precision_ratio", "live_precision", "An anchor's precision on live windows."),
            ("live_matches", "live_matches", "Live windows that an anchor has held on."),
        ):
            family = GaugeMetricFamily(f"stlwatch_anchor_{name}", text, labels=labels)
            for anchor in status.anchors:
                if (value := getattr(anchor, field)) is not None:
                    family.add_metric([anchor.id, anchor.decision, anchor.kind, str(anchor.provisional).lower()], value)
            yield family
