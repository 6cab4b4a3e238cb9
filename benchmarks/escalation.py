"""Accuracy against compute, when the starter passes its lowest-scored questions to a larger model.

    python -m benchmarks.escalation SMALL LARGE --model MODEL --plot PNG

SMALL and LARGE are what `selfknow evaluate` wrote to scored.jsonl, for the starter and for MODEL,
on the same questions. Compute is time over that of MODEL without a head, on one batch, in turns.
Escalating by score runs the starter on every question; at random, only on those that stay with it.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import selfknow
from benchmarks.timing import describe, median_seconds, print_table
from selfknow.data.readers import read_records
from selfknow.eval.escalation import match_stronger
from selfknow.eval.metrics import interval
from selfknow.eval.plots import line_style
from selfknow.inference.setup import open_runner
from selfknow.options import ModelOptions

SHARES = np.arange(21) / 20


def accuracies(small, large, scores):
    """At each of SHARES, escalating by score and, in expectation, at random."""
    gains = np.r_[0, np.cumsum((large - small)[np.argsort(scores, kind="stable")])] / len(small)
    by_score = gains[np.rint(SHARES * len(small)).astype(int)]
    return small.mean() + np.array([by_score, SHARES * gains[-1]])


parser = argparse.ArgumentParser(description=__doc__)
for name in ("small", "large"):
    parser.add_argument(name)
for flag in ("--model", "--plot"):
    parser.add_argument(flag, required=True)
parser.add_argument("--dtype")
flags = parser.parse_args()

records = read_records(flags.small)
own, scores = ([record.get(key) for record in records] for key in ("correct", "p_correct"))
table = np.array([own, match_stronger(flags.large, records), scores], dtype=float)
table = table[:, np.isfinite(table).all(axis=0)]
by_score, at_random = accuracies(*table)
draws = np.random.default_rng(0).integers(table.shape[1], size=(2000, table.shape[1]))
resampled = np.array([accuracies(*table[:, draw]) for draw in draws])

batch = [record["question"] for record in records[:32]]
small = selfknow.load(dtype=flags.dtype)
large = open_runner(ModelOptions.build(model=flags.model, dtype=flags.dtype))
calls = {
    "small": lambda: small.ask(batch),
    "large": lambda: large.run(large.rows([{"question": q} for q in batch]), None),
}
device = small.model.device
seconds = median_seconds(calls, device, 3)
starter = seconds["small"] / seconds["large"]
compute, random_compute = starter + SHARES, starter * (1 - SHARES) + SHARES


def random_for(cost, curve):
    return np.interp(cost, random_compute, curve)


def lead(values):
    return "[{:+.1f}, {:+.1f}]".format(*interval(100 * np.array(values)))


axes = Figure(figsize=(6, 3.6), layout="constrained").subplots()
axes.plot(compute, by_score, c=line_style(0)[0], label="Lowest scores first")
axes.plot(random_compute, at_random, "--", c=line_style(1)[0], label="At random")
axes.plot(1, by_score[-1], "o", c=line_style(2)[0], label="The larger model alone")
axes.set(xlabel="Compute, over the larger model's", ylabel="Accuracy")
axes.grid(alpha=0.3)
axes.legend(frameon=False)
axes.figure.savefig(flags.plot, dpi=110)

print_table(
    f"{table.shape[1]:,} questions, timed on {describe(device)}",
    [
        {
            "Escalated": f"{SHARES[i]:.0%}",
            "Compute": f"{compute[i]:.2f}×",
            "By score": f"{by_score[i]:.1%}",
            "At random, as many": f"{at_random[i]:.1%}",
            "Lead": lead([a[i] - b[i] for a, b in resampled]),
            "At random, same compute": f"{random_for(compute[i], at_random):.1%}",
            "Lead there": lead([a[i] - random_for(compute[i], b) for a, b in resampled]),
        }
        for i in range(0, len(SHARES), 2)
    ],
)
