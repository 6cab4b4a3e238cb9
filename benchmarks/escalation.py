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
from selfknow.engines.options import ModelOptions
from selfknow.engines.setup import open_runner
from selfknow.eval.escalation import gain_by_score, match_stronger
from selfknow.eval.metrics import Bootstrap, interval
from selfknow.eval.plots import line_style

SHARES = np.arange(21) / 20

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
own, other, scores = table[:, np.isfinite(table).all(axis=0)]
gain = other - own
by_score = own.mean() + gain_by_score(gain, scores, SHARES, np.ones(len(own)))
at_random = own.mean() + SHARES * gain.mean()
bootstrap = Bootstrap(own, resamples=2000)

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
affordable = np.interp(compute, random_compute, SHARES)  # the share at random, for that compute


def lead(share, random_share):
    """Of escalating `share` by score over `random_share` at random, in points."""

    def statistic(counts):
        gained = [gain_by_score(gain, scores, share, one) for one in counts]
        return 100 * (gained - random_share * bootstrap.mean(gain)(counts))

    return "[{:+z.1f}, {:+z.1f}]".format(*interval(bootstrap.run([statistic])[0]))


axes = Figure(figsize=(6, 3.6), layout="constrained").subplots()
axes.plot(compute, by_score, c=line_style(0)[0], label="Lowest scores first")
axes.plot(random_compute, at_random, "--", c=line_style(1)[0], label="At random")
axes.plot(1, by_score[-1], "o", c=line_style(2)[0], label="The larger model alone")
axes.set(xlabel="Compute, over the larger model's", ylabel="Accuracy")
axes.grid(alpha=0.3)
axes.legend(frameon=False)
axes.figure.savefig(flags.plot, dpi=110)

print_table(
    f"{len(own):,} questions, timed on {describe(device)}",
    [
        {
            "Escalated": f"{SHARES[i]:.0%}",
            "Compute": f"{compute[i]:.2f}×",
            "By score": f"{by_score[i]:.1%}",
            "At random, as many": f"{at_random[i]:.1%}",
            "Lead": lead(SHARES[i], SHARES[i]),
            "At random, same compute": f"{own.mean() + affordable[i] * gain.mean():.1%}",
            "Lead there": lead(SHARES[i], affordable[i]),
        }
        for i in range(0, len(SHARES), 2)
    ],
)
