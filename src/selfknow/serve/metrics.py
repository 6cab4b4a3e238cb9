"""`/metrics`, for Prometheus. No label holds anything that a client sent."""

from __future__ import annotations

from collections import deque

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from selfknow.answering.answers import Answer
from selfknow.serve.queueing import Scheduler

_DECISIONS = ("answer", "abstain", "escalate", "none")
_RECENT = 1000  # answers


class Metrics:
    def __init__(self, scheduler: Scheduler, registry: CollectorRegistry | None = None) -> None:
        self._registry = own = registry or CollectorRegistry()
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self._decisions = Counter(
            "selfknow_decisions", "Chat answers.", ["decision", "certified"], registry=own
        )
        for decision in _DECISIONS:  # a rate needs the zero before the first
            self._decisions.labels(decision, "false")
            self._decisions.labels(decision, "true")
        tenths = [i / 10 for i in range(1, 11)]
        self._scores = Histogram(
            "selfknow_p_correct", "Scores, by route.", ["route"], buckets=tenths, registry=own
        )
        self._unfamiliar = Counter("selfknow_unfamiliar", "Unfamiliar chat inputs.", registry=own)
        self._ratio = Gauge(
            "selfknow_unfamiliar_ratio", f"Their share of the last {_RECENT}.", registry=own
        )
        for name, (meaning, read) in scheduler.gauges().items():
            Gauge(f"selfknow_{name}", meaning, registry=own).set_function(read)

    def note_input(self, unfamiliar: bool) -> None:
        self._recent.append(unfamiliar)
        self._unfamiliar.inc(unfamiliar)
        self._ratio.set(sum(self._recent) / len(self._recent))

    def note_score(self, route: str, p_correct: float | None) -> None:
        if p_correct is not None:
            self._scores.labels(route).observe(p_correct)

    def note_decision(self, answer: Answer) -> None:
        self._decisions.labels(answer.decision or "none", str(answer.certified).lower()).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)
