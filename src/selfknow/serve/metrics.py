"""`/metrics`, for Prometheus. No label holds anything that a client sent."""

from __future__ import annotations

from collections import deque

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from selfknow.answering.answers import Answer
from selfknow.serve.batcher import Batcher

_DECISIONS = ("answer", "abstain", "escalate", "none")
_RECENT = 1000  # answers


class Metrics:
    def __init__(self, batcher: Batcher) -> None:
        self._registry = own = CollectorRegistry()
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
        gauges = {
            "unfamiliar_ratio": (f"Their share of the last {_RECENT}.", self._unfamiliar_ratio),
            "requests_waiting": ("Requests in the queue.", lambda: batcher.waiting),
            "cache_tokens_reserved": ("By batches at work.", lambda: batcher.tokens_reserved),
            "cache_tokens_budget": ("The most that can be.", lambda: batcher.budget.tokens),
        }
        for name, (meaning, read) in gauges.items():
            Gauge(f"selfknow_{name}", meaning, registry=own).set_function(read)

    def note_input(self, unfamiliar: bool) -> None:
        self._recent.append(unfamiliar)
        self._unfamiliar.inc(unfamiliar)

    def note_score(self, route: str, p_correct: float | None) -> None:
        if p_correct is not None:
            self._scores.labels(route).observe(p_correct)

    def note_decision(self, answer: Answer) -> None:
        self._decisions.labels(answer.decision or "none", str(answer.certified).lower()).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def _unfamiliar_ratio(self) -> float:
        return sum(self._recent) / max(len(self._recent), 1)
