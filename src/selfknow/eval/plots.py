"""Plots as PNG bytes, whose size does not grow with the rows.

No plot holds a user's text, or a legend that would need it: the page around a plot names the
lines, by the styles that `line_style` gives.
"""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from selfknow.eval import metrics
from selfknow.eval.metrics import Floats, Labels

Bins = Sequence[Mapping[str, float]]

RIGHT, WRONG = "#2a6fdb", "#e2711d"
_COLOURS = ("#1849a9", "#e2711d", "#16956a", "#c9388a", "#8257d6", "#35aadc", "#b39500", "#7a5240")
_DASHES = ("solid", "dashed", "dotted")
_INK, _GUIDE, _GRID = "#3d4654", "#98a2b3", "#e9ecf1"


def line_style(index: int) -> tuple[str, str]:
    """The colour and dashes of the method at `index`, valid in both matplotlib and CSS."""
    cycle, colour = divmod(index, len(_COLOURS))
    return _COLOURS[colour], _DASHES[cycle % len(_DASHES)]


def roc_png(y: Labels, scores: Mapping[int, Floats]) -> bytes:
    """One ROC curve for each method, by its index."""
    axes = _unit_axes("Wrong answers accepted", "Right answers accepted")
    _guide(axes, 0, 1)
    for index, s in scores.items():
        if curve := metrics.roc_curve(y, s):
            _line(axes, index, *curve)
    return _png(axes)


def risk_coverage_png(y: Labels, scores: Mapping[int, Floats]) -> bytes:
    """One risk-coverage curve for each method, by its index."""
    axes = _unit_axes("Share of answers kept", "Error rate among them")
    error_rate = 1 - float(y.mean())
    _guide(axes, error_rate, error_rate)
    for index, s in scores.items():
        coverage, risk = metrics.risk_coverage(y, s)
        _line(axes, index, np.r_[0, coverage], np.r_[risk[0], risk], drawstyle="steps-pre")
    return _png(axes)


def reliability_png(methods: Mapping[int, Bins]) -> bytes:
    """Each method's `metrics.reliability_bins`, by its index. A dot's area shows its rows."""
    x, y = ("mean_p", "Predicted probability"), ("accuracy", "Share of answers right")
    return dots_png(methods, x, y)


def dots_png(methods: Mapping[int, Bins], x: tuple[str, str], y: tuple[str, str]) -> bytes:
    """Each method's bins against the diagonal. `x` and `y` are each a key and its label."""
    axes = _unit_axes(x[1], y[1])
    _guide(axes, 0, 1)
    for index, bins in methods.items():
        across, up, count = _columns(bins, x[0], y[0], "count")
        _line(axes, index, across, up)
        axes.scatter(
            across,
            up,
            s=6 + 240 * count / count.sum(),
            color=line_style(index)[0],
            linewidths=0,
            clip_on=False,
            zorder=3 if index else 4,
        )
    return _png(axes)


def escalation_png(curve: Bins, marked: Mapping[str, float] | None) -> bytes:
    """Accuracy against the share escalated, by score and at random, with a dot at `marked`."""
    axes = _axes("Share of questions escalated", "Accuracy", size=(3.6, 3.0))
    share, accuracy, at_random = _columns(curve, "share_escalated", "accuracy", "at_random")
    _guide(axes, at_random[0], at_random[-1])
    _line(axes, 0, share, accuracy)
    if marked:
        x, y = marked["share_escalated"], marked["accuracy"]
        axes.scatter([x], [y], s=60, color=WRONG, edgecolors="white", clip_on=False, zorder=5)
    axes.set(xlim=(-0.015, 1.015))
    return _png(axes)


def coverage_png(curves: Mapping[int, Bins], key: str, label: str) -> bytes:
    """The `key` of each method's points, by its index, against their `coverage`."""
    axes = _unit_axes("Share of questions answered", label)
    for index, curve in curves.items():
        x, y = _columns(curve, "coverage", key)
        _line(axes, index, x, y)
    return _png(axes)


def histogram_png(y: Labels, values: Floats, *, probability: bool) -> bytes:
    """Right and wrong answers by value. The end bins take in the outer 0.5% of raw scores."""
    low, high = (0, 1) if probability else np.quantile(values, [0.005, 0.995], method="nearest")
    if np.isclose(low, high, rtol=1e-9, atol=1e-30):
        margin = abs(low) / 100 or 0.5
        low, high = low - margin, high + margin
    edges = np.linspace(low, high, 31)
    axes = _axes("Probability" if probability else "Score", "Answers", size=(3.2, 1.9))
    for rows, colour in ((~y, WRONG), (y, RIGHT)):
        counts, _ = np.histogram(values[rows].clip(low, high), edges)
        axes.stairs(counts, edges, fill=True, facecolor=(colour, 0.3), edgecolor=colour, lw=1)
    axes.locator_params(nbins=4)
    axes.locator_params(axis="y", integer=True)
    return _png(axes)


def _columns(points: Bins, *keys: str) -> list[Floats]:
    return [np.array([point[key] for point in points]) for key in keys]


def _axes(x_label: str, y_label: str, size: tuple[float, float]) -> Axes:
    axes = Figure(figsize=size, layout="constrained").subplots()
    axes.set_xlabel(x_label, color=_INK, fontsize=9)
    axes.set_ylabel(y_label, color=_INK, fontsize=9)
    axes.tick_params(colors=_INK, labelsize=8, length=0)
    axes.spines[:].set_visible(False)
    axes.grid(color=_GRID)
    axes.set_axisbelow(True)
    return axes


def _unit_axes(x_label: str, y_label: str) -> Axes:
    axes = _axes(x_label, y_label, size=(3.6, 3.5))
    axes.set(xlim=(-0.015, 1.015), ylim=(-0.015, 1.015))
    return axes


def _guide(axes: Axes, start: float, end: float) -> None:
    axes.plot([0, 1], [start, end], color=_GUIDE, linewidth=0.8, linestyle=(0, (4, 4)))


def _line(axes: Axes, index: int, x: Floats, y: Floats, drawstyle: str = "default") -> None:
    colour, dashes = line_style(index)
    width, order = (1.1, 3) if index else (2.2, 4)
    axes.plot(x, y, color=colour, linestyle=dashes, lw=width, zorder=order, drawstyle=drawstyle)


def _png(axes: Axes) -> bytes:
    figure, buffer = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(buffer, format="png", dpi=180, metadata={"Software": None})
    return buffer.getvalue()
