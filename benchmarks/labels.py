"""AUROC against the number of training questions, for our head, its probe and Gnosis's branch.

    python -m benchmarks.labels WORK --config RECIPE --test FILE --plot PNG

WORK is the work folder of a finished `selfknow train --config RECIPE --cache all`. Each head is
fitted from its cached signals, on the first so many greedy answers and no gold ones, and is kept in
WORK.
"""

import argparse
import gc
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import selfknow
from benchmarks.timing import print_table
from selfknow.data.readers import read_records
from selfknow.engines.resumable import run_job
from selfknow.engines.setup import open_generating_runner
from selfknow.eval.baselines.training_free import TOKEN_STATISTICS
from selfknow.eval.metrics import Bootstrap, auroc, interval
from selfknow.eval.plots import line_style
from selfknow.heads.signals import SignalSpec
from selfknow.jobs.journal import digest
from selfknow.labels.labelling import label, read_data
from selfknow.modeling.config import config_in
from selfknow.modeling.head_file import read_head
from selfknow.modeling.pretrained import read_config
from selfknow.train.cache import CACHE_FOLDER, SignalCache
from selfknow.train.examples import Examples
from selfknow.train.options import TrainOptions

FEWEST_STEPS = 200


def fitted(kind, records, work, options, **schedule):
    """The head, and its AUROC on the training questions that it held out."""
    shared = ("model", "revision", "dtype", "calibration_share")
    settings = {"head": kind, **{name: getattr(options, name) for name in shared}, **schedule}
    out = work / "by-size" / f"{kind}-{len(records)}-{digest(settings)[:8]}"
    if not out.exists():
        cache = Path(f"{out}.work") / CACHE_FOLDER  # shared alone, so that WORK keeps its records
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.unlink(missing_ok=True)
        cache.symlink_to(work.resolve() / CACHE_FOLDER)
        selfknow.fit(data=records, out=out, **settings)
        gc.collect()  # a trainer leaves its backbone in reference cycles
    block = config_in(read_config(str(out), {}), str(out))
    return read_head(str(out), block, {}).eval(), block.results["held_out"]["auroc"]


def gnosis_branch(records, work, options):
    """The better of its published schedule, which gives 100 questions six steps, and a longer."""
    epochs = max(3, FEWEST_STEPS * 8 / len(records))
    schedules = {}, {"epochs": epochs, "learning_rate": 5e-4, "train_batch_size": 8}
    fits = [fitted("gnosis-hidden", records, work, options, **one) for one in schedules]
    return max(fits, key=lambda fit: fit[1])[0]


def answered(options, spec, work):
    runner, records = open_generating_runner(options, with_head=False), read_data(options)
    rows, cache = runner.rows(records), SignalCache(work, spec)
    run_job(runner, rows, work, cache, "Test questions")
    label(records, None, options, work)
    return Examples(runner, [row for row in rows if row.record["correct"] is not None], spec, cache)


def plot(sizes, curves, path):
    axes = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    for index, (name, values) in enumerate(curves.items()):
        constant = len(set(values)) == 1
        axes.plot(sizes, values, "--" if constant else "o-", c=line_style(index)[0], label=name)
    axes.set(xscale="log", xlabel="Training questions", ylabel="AUROC")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    axes.figure.savefig(path, dpi=110)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("work", type=Path)
for flag in ("--config", "--test", "--plot"):
    parser.add_argument(flag, required=True)
parser.add_argument("--limit", type=int, default=1000, help="of the test questions")
parser.add_argument("--sizes", type=int, nargs="+", default=[100, 300, 1000, 2000, 4400])
flags = parser.parse_args()
options = TrainOptions.build(flags.config, data=flags.test, limit=flags.limit)
greedy = [r for r in read_records(flags.work / "records.jsonl") if not r.get("sample")]
sizes = sorted({min(size, len(greedy)) for size in flags.sizes})
ours = [fitted("selfknow", greedy[:size], flags.work, options)[0] for size in sizes]
theirs = [gnosis_branch(greedy[:size], flags.work, options) for size in sizes]
test = answered(options, ours[0].spec | theirs[0].spec | SignalSpec(confidence=True), flags.work)


def scores(read, spec):
    found = test.map(lambda signals: read(signals.select(spec)), range(len(test.rows)), "Scoring")
    return found.float().numpy()


entropy = TOKEN_STATISTICS["max_entropy"]
labels = test.labels.numpy()
scored = {
    "Our head": [scores(head, head.spec) for head in ours],
    "Linear probe": [scores(head.probe_logits, head.spec) for head in ours],
    "Gnosis's hidden branch": [scores(head, head.spec) for head in theirs],
    "Largest entropy": [scores(entropy.read, entropy.spec)] * len(sizes),
}
curves = {name: [auroc(labels, one) for one in own] for name, own in scored.items()}
plot(sizes, curves, flags.plot)
bootstrap = Bootstrap(labels)


def cell(name, i):
    """Its AUROC, and the paired interval of that less our head's."""
    own, head = scored[name][i], scored["Our head"][i]
    if own is head:
        return f"{curves[name][i]:.3f}"
    gaps = np.subtract(*bootstrap.run([bootstrap.auroc(own), bootstrap.auroc(head)]))
    return "{:.3f} [{:+.3f}, {:+.3f}]".format(curves[name][i], *interval(gaps))


print_table(
    f"AUROC on {len(labels):,} test questions",
    [
        {"Questions": f"{size:,}"} | {name: cell(name, i) for name in curves}
        for i, size in enumerate(sizes)
    ],
)
