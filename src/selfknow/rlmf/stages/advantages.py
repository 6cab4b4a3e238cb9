"""The metacognitive advantage, within one group of completions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

from selfknow.rlmf.config import RlmfGrpoConfig


class Outcome(NamedTuple):
    """A completion's weighted faithfulness reward, the weighted sum of its others, and its Z.

    Attributes:
        empty: Whether it has no sentence with a confidence.
    """

    f: float
    o: float
    z: float | None = None
    empty: bool = False


def advantages(group: Sequence[Outcome | None], config: RlmfGrpoConfig) -> list[float]:
    """A = Δo + Δf · max(0, k + Z) where Δf > 0, and Δo + Δf elsewhere.

    A completion with no finite reward gets 0. An empty one is penalised, but it is kept out of the
    means, where it would lift all the others.
    """
    scored = {i: x for i, x in enumerate(group) if x is not None and math.isfinite(x.f + x.o)}
    peers = [x for x in scored.values() if not x.empty] or list(scored.values())
    if not peers:
        return [0.0] * len(group)
    mean_f, mean_o = fmean(x.f for x in peers), fmean(x.o for x in peers)
    z = {i: x.z for i, x in scored.items() if x.z is not None and math.isfinite(x.z)}
    if z and config.normalise_z != "none":
        scale = (config.normalise_z == "standardise" and pstdev(z.values())) or 1
        z = {i: (value - fmean(z.values())) / scale for i, value in z.items()}

    def advantage(i: int) -> float:
        gain, factor = scored[i].f - mean_f, 1.0
        if config.metacognitive and i in z and gain > 0:
            factor = max(0, config.k + z[i])
        elif config.metacognitive and i in z and config.scale_below_mean:
            factor = max(0, config.k + 1 - z[i])
        return scored[i].o - mean_o + gain * factor

    return [advantage(i) if i in scored else 0.0 for i in range(len(group))]
