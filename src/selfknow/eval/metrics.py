"""How well scores rank answers, and how well probabilities match outcomes.

`y` is true where an answer is right, `s` is a score that is higher for answers more likely to be
right, and `p` is a probability of being right. Rows with equal scores always move together, so
no value depends on the order of the rows. An undefined value is None, never NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn import metrics as sk

from selfknow.errors import SelfKnowError

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Labels = NDArray[np.bool_]

BINS = 15
THRESHOLDS = (0.1, 0.2, 0.3, 0.5, 0.7)
CONFIDENCE = 0.95


def _scored(y: ArrayLike, s: ArrayLike) -> tuple[Labels, Floats]:
    labels, scores = np.asarray(y), np.asarray(s, dtype=np.float64)
    if labels.ndim != 1 or labels.shape != scores.shape:
        raise SelfKnowError(
            f"Expected one score for each label, not shapes {scores.shape} and {labels.shape}."
        )
    if not ((labels == 0) | (labels == 1)).all():
        raise SelfKnowError("Labels must be true or false: leave ungraded rows out.")
    if not np.isfinite(scores).all():
        raise SelfKnowError("Scores must be finite numbers: leave unscored rows out.")
    return labels.astype(bool), scores


def _forecast(y: ArrayLike, p: ArrayLike) -> tuple[Labels, Floats]:
    y, p = _scored(y, p)
    if ((p < 0) | (p > 1)).any():
        raise SelfKnowError("Probabilities must lie between 0 and 1.")
    return y, p


def has_both_classes(y: Labels) -> bool:
    return bool(y.any() and not y.all())


# Ranking


def auroc(y: ArrayLike, s: ArrayLike) -> float | None:
    """The chance that a right answer outscores a wrong one, a tie counting half."""
    y, s = _scored(y, s)
    return float(sk.roc_auc_score(y, s)) if has_both_classes(y) else None


def roc_curve(y: ArrayLike, s: ArrayLike) -> tuple[Floats, Floats] | None:
    """False and true positive rates, from (0, 0) to (1, 1)."""
    y, s = _scored(y, s)
    return sk.roc_curve(y, s)[:2] if has_both_classes(y) else None


def aupr(y: ArrayLike, s: ArrayLike) -> float | None:
    """The trapezoid area under precision against recall, which is not average precision."""
    y, s = _scored(y, s)
    if not has_both_classes(y):
        return None
    precision, recall, _ = sk.precision_recall_curve(y, s)
    return float(sk.auc(recall, precision))


def fpr_at_tpr(y: ArrayLike, s: ArrayLike, target: float = 0.95) -> float | None:
    """The share of wrong answers accepted where that of right ones first reaches `target`."""
    curve = roc_curve(y, s)
    if curve is None:
        return None
    fpr, tpr = curve
    reached = max(1, int(np.searchsorted(tpr, target)))
    segment = slice(reached - 1, reached + 1)
    return float(np.interp(target, tpr[segment], fpr[segment]))


def risk_coverage(y: ArrayLike, s: ArrayLike) -> tuple[Floats, Floats]:
    """For each distinct score, highest first: the share of rows kept, and their error rate."""
    y, s = _scored(y, s)
    _, level, counts = np.unique(-s, return_inverse=True, return_counts=True)
    kept = np.cumsum(counts, dtype=np.float64)
    return kept / len(y), np.cumsum(np.bincount(level, ~y)) / kept


def aurc(y: ArrayLike, s: ArrayLike) -> float | None:
    """The area under the risk-coverage steps. Lower is better."""
    y, s = _scored(y, s)
    if not has_both_classes(y):
        return None
    coverage, risk = risk_coverage(y, s)
    return float(np.diff(coverage, prepend=0) @ risk)


def ranking_metrics(y: ArrayLike, s: ArrayLike) -> dict[str, float | None]:
    """Every metric that depends on the order of the scores alone."""
    y, s = _scored(y, s)
    return {
        "auroc": auroc(y, s),
        "aupr_correct": aupr(y, s),
        "aupr_error": aupr(~y, -s),
        "fpr_at_95_tpr": fpr_at_tpr(y, s),
        "aurc": aurc(y, s),
    }


# Calibration


def nll(y: ArrayLike, p: ArrayLike) -> float | None:
    """Mean binary cross-entropy in nats, with `p` kept 1e-15 from 0 and from 1."""
    y, p = _forecast(y, p)
    if not len(y):
        return None
    return float(sk.log_loss(y, p.clip(1e-15, 1 - 1e-15), labels=[False, True]))


def brier(y: ArrayLike, p: ArrayLike) -> float | None:
    y, p = _forecast(y, p)
    return float(sk.mean_squared_error(y.astype(np.float64), p)) if len(y) else None


def brier_skill(y: ArrayLike, p: ArrayLike) -> float | None:
    """1 for a perfect forecast, and 0 for one that always gives these rows' accuracy."""
    y, p = _forecast(y, p)
    return float(sk.r2_score(y.astype(np.float64), p)) if has_both_classes(y) else None


def _fixed_bin(p: Floats) -> Ints:
    return np.searchsorted(np.arange(1, BINS) / BINS, p, side="right")


def _binned_error(y: Labels, p: Floats, bin_of_row: Ints) -> float:
    return float(np.abs(np.bincount(bin_of_row, y - p)).sum() / len(y))


def ece(y: ArrayLike, p: ArrayLike) -> float | None:
    """Expected calibration error over equal-width bins, closed on the left; the last holds 1."""
    y, p = _forecast(y, p)
    return _binned_error(y, p, _fixed_bin(p)) if len(y) else None


def adaptive_ece(y: ArrayLike, p: ArrayLike, bins: int = BINS) -> float | None:
    """Expected calibration error over bins of equal size, each stretched to the end of a tie."""
    y, p = _forecast(y, p)
    if not len(y):
        return None
    ends = [0]
    for b in range(1, bins + 1):
        ends.append(min(len(y), max(ends[-1] + 1, round(b * len(y) / bins))))
    highest = np.sort(p)[np.array(ends[1:]) - 1]
    return _binned_error(y, p, np.searchsorted(highest, p))


def mean_adaptive_ece(y: ArrayLike, p: ArrayLike) -> float | None:
    """The mean over 5, 10, 15 and 20 adaptive bins, which the Gnosis code calls smECE."""
    errors = [e for bins in (5, 10, 15, 20) if (e := adaptive_ece(y, p, bins)) is not None]
    return sum(errors) / len(errors) if errors else None


def reliability_bins(y: ArrayLike, p: ArrayLike) -> list[dict[str, float]]:
    """The bins of `ece` that hold rows: `low`, `high`, `count`, `mean_p` and `accuracy`."""
    y, p = _forecast(y, p)
    index = _fixed_bin(p)
    counts, total_p, right = np.bincount(index), np.bincount(index, p), np.bincount(index, y)
    return [
        {
            "low": b / BINS,
            "high": (b + 1) / BINS,
            "count": count,
            "mean_p": float(total_p[b] / count),
            "accuracy": float(right[b] / count),
        }
        for b, count in enumerate(counts.tolist())
        if count
    ]


def threshold_metrics(y: ArrayLike, p: ArrayLike, threshold: float) -> dict[str, float | None]:
    """Accuracy, precision, recall and F1 of calling an answer right when `p >= threshold`."""
    y, p = _forecast(y, p)
    tn, fp, fn, tp = np.bincount(2 * y + (p >= threshold), minlength=4).tolist()

    def ratio(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    return {
        "threshold": threshold,
        "accuracy": ratio(tp + tn, len(y)),
        "precision": ratio(tp, tp + fp),
        "recall": ratio(tp, tp + fn),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
    }


def calibration_metrics(y: ArrayLike, p: ArrayLike | None) -> dict[str, Any]:
    """Every metric that needs a probability. All are None for a method that gives none."""
    y, p = _forecast([], []) if p is None else _forecast(y, p)
    return {
        "nll": nll(y, p),
        "brier": brier(y, p),
        "brier_skill": brier_skill(y, p),
        "ece": ece(y, p),
        "adaptive_ece": adaptive_ece(y, p),
        "mean_adaptive_ece": mean_adaptive_ece(y, p),
        "thresholds": [threshold_metrics(y, p, t) for t in THRESHOLDS] if len(y) else None,
    }


# Uncertainty

# Maps counts [resamples, groups], how often each group was drawn, to a value for each resample.
Statistic = Callable[[Floats], Floats]


class Bootstrap:
    """Resamples whole groups of rows, and measures several statistics on the same resamples.

    A resample is a count for each group, so scores are sorted once and each resample costs one
    pass over the rows.

    Args:
        y: The labels.
        groups: A key for each row. Rows with equal keys, such as the samples of one question,
            are drawn together. By default each row stands alone.
        resamples: By default 1,000 up to 20,000 rows, falling to 200 at 100,000 rows, where the
            intervals are so narrow that their own noise no longer shows.
    """

    def __init__(
        self,
        y: ArrayLike,
        groups: Sequence[Hashable] | NDArray[Any] | None = None,
        *,
        seed: int = 0,
        resamples: int | None = None,
    ) -> None:
        self.y, _ = _scored(y, np.zeros(np.shape(y)))
        rows = len(self.y)
        if groups is not None and len(groups) != rows:
            raise SelfKnowError(f"Expected a group for each of {rows} rows, not {len(groups)}.")
        numbers: dict[Hashable, int] = {}
        keys = range(rows) if groups is None else groups
        self.group = np.fromiter((numbers.setdefault(k, len(numbers)) for k in keys), np.intp, rows)
        self.sizes = np.bincount(self.group).astype(np.float64)
        self.seed = seed
        self.resamples = resamples or min(1000, max(200, 20_000_000 // max(rows, 1)))

    def auroc(self, s: ArrayLike) -> Statistic:
        y, s = _scored(self.y, s)
        order = np.argsort(s)
        right, wrong = order[y[order]], order[~y[order]]
        below, up_to = (np.searchsorted(s[wrong], s[right], side) for side in ("left", "right"))
        right_group, wrong_group = self.group[right], self.group[wrong]

        def statistic(counts: Floats) -> Floats:
            weights = counts.take(right_group, axis=1)
            passed = np.zeros((len(counts), len(wrong) + 1))
            np.cumsum(counts.take(wrong_group, axis=1), axis=1, out=passed[:, 1:])
            beaten = passed.take(below, axis=1) + passed.take(up_to, axis=1)
            return np.vecdot(weights, beaten) / (2 * weights.sum(axis=1) * passed[:, -1])

        return statistic

    def mean(self, values: ArrayLike) -> Statistic:
        sums = np.bincount(self.group, _scored(self.y, values)[1])
        return lambda counts: counts @ sums / (counts @ self.sizes)

    def brier(self, p: ArrayLike) -> Statistic:
        y, p = _forecast(self.y, p)
        return self.mean((y - p) ** 2)

    def ece(self, p: ArrayLike) -> Statistic:
        y, p = _forecast(self.y, p)
        cells = (_fixed_bin(p), self.group)
        gaps = sparse.csr_array((y - p, cells), shape=(BINS, len(self.sizes)))
        return lambda counts: np.abs(gaps @ counts.T).sum(axis=0) / (counts @ self.sizes)

    def run(self, statistics: Sequence[Statistic]) -> Floats:
        """[statistics, resamples], with NaN where a resample leaves a statistic undefined."""
        if len(self.sizes) < 2 or not statistics:
            return np.full((len(statistics), self.resamples), np.nan)
        with np.errstate(invalid="ignore"):
            blocks = [[statistic(counts) for statistic in statistics] for counts in self._counts()]
        return np.concatenate(blocks, axis=1)

    def _counts(self) -> Iterator[Floats]:
        """The resamples, in blocks small enough to stay in the processor's cache."""
        rng, groups = np.random.default_rng(self.seed), len(self.sizes)
        block = max(1, 50_000 // len(self.y))
        for start in range(0, self.resamples, block):
            drawn = rng.integers(groups, size=(min(block, self.resamples - start), groups))
            drawn += groups * np.arange(len(drawn))[:, None]
            counts = np.bincount(drawn.ravel(), minlength=drawn.size)
            yield counts.reshape(drawn.shape).astype(np.float64)


def interval(values: Floats) -> list[float] | None:
    """The central 95% of a statistic's defined values over the resamples."""
    defined = values[~np.isnan(values)]
    tail = (1 - CONFIDENCE) / 2
    return np.quantile(defined, [tail, 1 - tail]).tolist() if len(defined) else None


def auroc_interval(
    y: ArrayLike, s: ArrayLike, groups: Sequence[Hashable] | None = None, *, seed: int = 0
) -> list[float] | None:
    """A 95% bootstrap interval for `auroc(y, s)`."""
    bootstrap = Bootstrap(y, groups, seed=seed)
    return interval(bootstrap.run([bootstrap.auroc(s)])[0])
