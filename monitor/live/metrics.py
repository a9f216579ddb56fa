"""Prometheus metrics. No label names a stream or holds a formula, and anchors are capped, so series are too."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.events import EVENT_TYPES, Explained
from stlwatch.monitor.core.status import Status
from stlwatch.monitor.live.drift_metrics import drift_metrics

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_LATEST
OUTCOMES = ("known", "fleet", "local", "not-needed", "missed", "too-short")
BROADEST_ANCHORS = 64
"""Of the baseline, so many have series."""
ENGINE_COUNTS = (
    # The metric, the field of Status, the labels of that field's keys, and the help.
    ("samples", "samples", (), "Samples accepted."),
    ("rejected", "rejected", (), "Records that could not be used."),
    ("rejections", "rejections", ("cause",), "Records that could not be used, by cause."),
    ("windows", "windows", (), "Samples that ended a full window."),
    ("covered_windows", "covered", (), "Windows inside some baseline anchor."),
    ("decisions", "decisions", ("decision",), "Decisions that fired."),
    ("chatter", "chatter", (), "Firings in which the model's memory undid the change of one sample ago."),
    ("gaps", "gaps", (), "Times that a stream skipped a sample or more."),
    ("held_samples", "held", (), "Samples that were filled in, to bridge short gaps."),
    ("reordered_readings", "reordered", (), "Readings that came a little late, and were put in order."),
    ("readings_between_ticks", "between_ticks", (), "Readings that became no sample, since they came too fast."),
    ("data_problems", "data_problems", ("cause",), "Long gaps, clock steps and missing signals."),
    ("clock_steps", "clock_steps", (), "Times that a stream's clock went back."),
    ("out_of_range_samples", "out_of_range", ("signal",), "Samples outside what the model was made for."),
    ("guard_samples", "guard", ("outcome",), "Samples, by the outcome of the system's guard."),
    ("requirement_samples", "requirements", ("requirement", "verdict"), "Samples, by each requirement's verdict."),
)
Counts = dict[tuple[str, ...], int]
"""By a field of Status, then its keys."""


def _counts(status: Status) -> Counts:
    def flat(key: tuple[str, ...], value: Any) -> Counts:
        if not isinstance(value, dict):
            return {key: value}
        return {path: count for name, inner in value.items() for path, count in flat((*key, name), inner).items()}

    return flat((), status.model_dump(include={field for _, field, _, _ in ENGINE_COUNTS}))


@dataclass(eq=False)
class _Scrape:
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


class Metrics:
    """Counters count from the start of the process."""

    def __init__(self, start: Status) -> None:
        self._start = Counter(_counts(start))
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
        self.ready = gauge("ready", "1 while samples can be read, stored and published.")
        self.partitions = gauge("partitions", "Partitions that this instance reads.")
        self.dead_letters = counter("dead_letters", "Records sent to the dead-letter topic.")
        self.missed = counter("missed_offsets", "Offsets that the broker deleted before they were read.")
        self.checkpointed = gauge("checkpoint_timestamp_seconds", "When the last checkpoint was stored.")
        self.latency = prometheus_client.Histogram(
            "stlwatch_latency_seconds",
            "From the timestamp of each batch's oldest record to its events.",
            buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300),
            registry=registry,
        )
        self.search_seconds = prometheus_client.Histogram(
            "stlwatch_search_seconds", "Time of one search.", registry=registry
        )
        for kind in EVENT_TYPES:
            self._events.labels(kind)
        for outcome in OUTCOMES:
            self._explanations.labels(outcome)

    def write(self, batch: EventBatch) -> None:
        for kind, count in batch.counts.items():
            self._events.labels(kind).inc(count)
        for event in batch.of_types(["explanation"]):
            assert isinstance(event, Explained)
            self._explanations.labels(event.source or event.status).inc()

    def rebase(self, old: Status, new: Status) -> None:
        """The engine has been replaced, and its counts with it. The counters go on from where they were."""
        self._start.update(_counts(new))
        self._start.subtract(_counts(old))

    def totals(self, status: Status) -> Counts:
        """Since the process began. Call it where `rebase` is called, on the engine's thread."""
        return {key: count - self._start[key] for key, count in _counts(status).items()}

    def lag_now(self) -> int:
        return int(next(iter(self.lag.collect())).samples[0].value)

    def render(self, status: Status, totals: Counts, baseline_coverage: float) -> bytes:
        own = list(self._registry.collect())
        for family in own:
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
        expected = GaugeMetricFamily(
            "stlwatch_baseline_coverage_ratio", "The share of the baseline's windows in an anchor.", baseline_coverage
        )
        scrape = prometheus_client.CollectorRegistry()
        scrape.register(_Scrape([*self._of_engine(status, totals), expected, *own]))
        return prometheus_client.generate_latest(scrape)

    def _of_engine(self, status: Status, totals: Counts) -> Iterator[Metric]:
        for name, field, keys, text in ENGINE_COUNTS:
            counter = CounterMetricFamily(f"stlwatch_{name}", text, labels=keys)
            for (of_field, *values), count in totals.items():
                if of_field == field:
                    counter.add_metric(values, count)
            yield counter
        yield GaugeMetricFamily("stlwatch_streams", "Streams remembered.", status.streams)
        yield from drift_metrics(status.drift)
        labels = ["anchor", "decision", "kind", "provisional"]
        listed = [each for at, each in enumerate(status.anchors) if at < BROADEST_ANCHORS or each.provisional]
        rules: list[tuple[Any, str, bool]] = [(each, each.kind, each.provisional) for each in listed]
        rules += [(each, "response", False) for each in status.responses]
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
            for anchor, kind, provisional in rules:
                if (value := getattr(anchor, field)) is not None:
                    family.add_metric([anchor.id, anchor.decision, kind, str(provisional).lower()], value)
            yield family
