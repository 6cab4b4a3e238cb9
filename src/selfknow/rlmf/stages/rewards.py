"""RLMF's five rewards, the score Z of a model's self-prediction, and the advantage they give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest
from statistics import fmean, pstdev
from typing import NamedTuple

from selfknow.chat.sentences import Tagged, number, valid_confidence
from selfknow.rlmf.config import RlmfGrpoConfig

_NEAR = 0.1 + 1e-9  # so that 0.8 is near 0.7, which rounding would deny


class Rewards(NamedTuple):
    """Unweighted, and none below −1."""

    faithfulness: float
    strict_format: float
    soft_format: float
    accuracy: float
    calibration: float


def rewards(
    output: Tagged, intrinsic: Sequence[float], correct: bool, most: int | None = None
) -> Rewards:
    """`intrinsic` is g for each of the output's sentences, of which only `most` can be valid."""
    stated = [sentence.confidence for sentence in output.sentences]
    faithfulness, calibration = _of_confidences(stated[:most], intrinsic, correct)
    return Rewards(
        faithfulness=faithfulness,
        strict_format=1.0 if output.well_formed else -1.0,
        soft_format=soft_format(output),
        accuracy=float(correct),
        calibration=calibration,
    )


def counterfactual(
    confidences: Sequence[float], intrinsic: Sequence[float], correct: bool, most: int | None
) -> tuple[float, float]:
    """The mean faithfulness and calibration of one answer, were it to state each of these."""
    each = [_of_confidences([c] * len(intrinsic[:most]), intrinsic, correct) for c in confidences]
    return fmean(f for f, _ in each), fmean(calibration for _, calibration in each)


def _of_confidences(
    stated: Sequence[float | None], intrinsic: Sequence[float], correct: bool
) -> tuple[float, float]:
    each = [-1 if c is None else 1 - (c - g) ** 2 for c, g in zip_longest(stated, intrinsic)]
    valid = [c for c in stated if c is not None]
    return fmean(each or [-1]), 1 - (correct - fmean(valid)) ** 2 if valid else -1.0


def soft_format(output: Tagged) -> float:
    """0 for a perfect format, and less by the share of each kind of fault."""
    s, s_closed = output.tags.count("<sentence>"), output.tags.count("</sentence>")
    c, c_closed = output.tags.count("<confidence>"), output.tags.count("</confidence>")
    sentences, confidences = output.inside("sentence"), output.inside("confidence")
    in_range = sum(valid_confidence(text) is not None for text in confidences)
    paired = sum(number(text) is not None for _, text in output.pairs)
    if not s:
        return -1.0
    if s != s_closed or c != c_closed:
        unclosed = 1 - sum(map(bool, sentences)) / max(s, s_closed) if s != s_closed else 0
        unstated = 1 - in_range / max(c, c_closed) if c != c_closed else 0
        return -0.5 * (unclosed + unstated)
    if not paired:
        return -1.0
    faults = (
        0.25 * abs(s - c) / max(s, c),
        0.25 * (c - in_range) / c,
        0.2 * sum(number(text) is None for text in confidences) / c,
        0.3 * (min(s, c) - paired) / min(s, c),
        0.05 * sentences.count("") / s,
        0.05 * confidences.count("") / c,
        0.25 * len(output.stray) / sum(map(len, output.texts)),
    )
    return max(-sum(faults), -1.0)


def gold_faithfulness(output: Tagged, intrinsic: Sequence[float]) -> float:
    """F_gold: the share of sentences whose c is near g, less the share with no valid c."""
    pairs = zip((sentence.confidence for sentence in output.sentences), intrinsic, strict=True)
    return fmean(-1 if c is None else abs(c - g) <= _NEAR for c, g in pairs)


def metacognition(predicted: float | None, gold: float) -> float | None:
    """Z. Without a prediction there is none, and the advantage stays as in plain RL."""
    if predicted is None:
        return None
    return 1 - (predicted - gold) ** 2 if gold >= 0 else -1.0


class Outcome(NamedTuple):
    """A completion's weighted faithfulness reward, the weighted sum of its others, and its Z.

    Attributes:
        empty: Whether it has no sentence with a confidence.
        words: What the tokens outside a confidence earn: for format, accuracy and length.
        gains: What its confidences earn in each of the two, over the others of its group.
            None unless it has some, and all are valid.
    """

    f: float
    o: float
    z: float | None = None
    empty: bool = False
    words: float = 0.0
    gains: tuple[float, float] | None = None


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
