"""Training-free scores from the response's own token probabilities.

Each has a fixed sign, so that higher means more likely right. An empty response is scored by the
distribution from which its end token came: by its entropy, or minus that as its log-probability.
"""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from selfknow.heads.signals import ENTROPY, LOG_PROB, NEXT_ENTROPY, Signals, SignalSpec
from selfknow.inference.readings import Reader


def _statistic(signals: Signals, *, channel: int, worst: bool) -> Tensor:
    confidence = signals.token_confidence
    assert confidence is not None
    values = confidence[..., channel] * (-1 if channel == ENTROPY else 1)
    counts = signals.rows - 1
    # Row 0 and padding hold zeros, which neither add to the sum nor fall below a real value.
    result = values.amin(dim=1) if worst else values.sum(dim=1) / counts
    return torch.where(counts > 0, result, -confidence[:, 0, NEXT_ENTROPY])


TOKEN_STATISTICS = {
    name: Reader(SignalSpec(confidence=True), partial(_statistic, channel=channel, worst=worst))
    for name, channel, worst in (
        ("mean_log_prob", LOG_PROB, False),
        ("min_log_prob", LOG_PROB, True),
        ("mean_entropy", ENTROPY, False),
        ("max_entropy", ENTROPY, True),
    )
}
