"""How closely stated confidence follows intrinsic confidence.

`g` is each response's mean intrinsic confidence, and `f` its faithfulness. `as_published` repeats
the flaws of the original metrics, for comparison with published figures.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from selfknow.eval.metrics import Floats

_BINS = 10


def faithfulness(pairs: Sequence[tuple[float, float]]) -> float:
    """F of one response, from each sentence's stated and intrinsic confidence."""
    return 1 - fmean(abs(c - g) for c, g in pairs)


def tenth_of(g: Floats) -> np.ndarray:
    """0 for [0, 0.1) and so on, and 10 for 1 itself."""
    return np.floor(np.round(g * _BINS, 9)).astype(int)


def cmfg(g: Floats, f: Floats, *, as_published: bool = False) -> float:
    """The mean over tenths of g of their mean F.

    As published, rows with g = 1 are dropped and an empty bin counts 0.
    """
    bins = tenth_of(g) if as_published else tenth_of(g).clip(max=_BINS - 1)
    means = [f[bins == b].mean() for b in range(_BINS) if (bins == b).any()]
    return float(sum(means) / (_BINS if as_published else len(means)))


def cmfg_star(g: Floats, f: Floats, *, as_published: bool = False) -> tuple[float, float | None]:
    """The mean F of equally full bins, weighted by their widths in g; and its variance.

    Equal g stay in one bin, unless `as_published`. If all g are equal, it is the mean F.
    """
    order = np.argsort(g := g.round(9), kind="stable")
    g, f = g[order], f[order]
    ends = np.cumsum([len(part) for part in np.array_split(g, min(_BINS, len(g)))])
    if not as_published or g[0] == g[-1]:
        ends = np.unique(np.searchsorted(g, g[ends - 1], side="right"))
    edges = np.r_[g[0], (g[ends[:-1] - 1] + g[ends[:-1]]) / 2, g[-1]]
    weights = np.diff(edges) / (g[-1] - g[0]) if g[-1] > g[0] else np.ones(1)
    bins = [f[start:end] for start, end in pairwise([0, *ends])]
    score = float(weights @ [part.mean() for part in bins])
    if len(bins) == len(f):
        return score, None
    squares = np.array([part.var() * len(part) for part in bins])
    counts = np.array([len(part) for part in bins])
    pooled = squares.sum() / (len(f) - len(bins))
    variances = np.where(counts > 1, squares / (counts - 1).clip(min=1), pooled)
    return score, float(weights**2 @ (variances / counts))


def best_constant(intrinsic: Sequence[Sequence[float]]) -> float:
    """The one confidence, in hundredths, that gives these responses the highest cMFG*."""
    g = np.array(list(map(fmean, intrinsic)))

    def score(c: float) -> float:
        f = [faithfulness([(c, value) for value in own]) for own in intrinsic]
        return cmfg_star(g, np.array(f))[0]

    return max((hundredths / 100 for hundredths in range(101)), key=score)
