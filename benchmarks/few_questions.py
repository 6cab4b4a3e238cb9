"""Our head beside its linear probe, when trained on few questions.

    python -m benchmarks.few_questions WORK

WORK is the work folder of a finished `selfknow train` on the starter's backbone. Heads are fitted
on disjoint slices of its greedy trivia answers, and compared on the rest, which none sees.
"""

import argparse
import tempfile
from pathlib import Path

import torch

import selfknow
from benchmarks.timing import print_table
from selfknow.data.readers import read_records
from selfknow.eval.metrics import auroc
from selfknow.inference.setup import open_runner
from selfknow.options import ModelOptions
from selfknow.train.cache import SignalCache
from selfknow.train.examples import Examples

SIZES, DRAWS = (100, 300), 3
CACHE = "signals-v1"  # shared with WORK, whose records must not be overwritten

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("work", type=Path)
parser.add_argument("--dtype", help="the one that WORK was made with")
arguments = parser.parse_args()
work, dtype = arguments.work, arguments.dtype
records = read_records(work / "records.jsonl")
records = [r for r in records if r["task"] == "trivia" and not r.get("sample")]
runner = open_runner(ModelOptions.build(dtype=dtype))
spec = runner.model.require_head().spec
rest = records[DRAWS * max(SIZES) :]
compared = Examples(runner, runner.rows(rest), spec, SignalCache(work, spec))

rows = []
for size in SIZES:
    for draw in range(DRAWS):
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder) / "head"
            Path(f"{out}.work").mkdir()
            Path(f"{out}.work/{CACHE}").symlink_to(work.resolve() / CACHE)
            selfknow.fit(data=records[draw * size : (draw + 1) * size], out=out, dtype=dtype)
            head = selfknow.load_model(out, dtype=runner.model.dtype).require_head()
        scores = compared.map(
            lambda s, head=head: torch.stack([head(s), head.probe_logits(s)], dim=1),
            range(len(rest)),
            "Scoring",
        )
        ours, probe = (f"{auroc(compared.labels.numpy(), s.numpy()):.3f}" for s in scores.T)
        mix = ", ".join(f"{weight:.2f}" for weight in head.mix)
        rows.append({"Questions": size, "Head": ours, "Probe": probe, "Mix": mix})
print_table(f"AUROC on {len(rest):,} other questions", rows)
