"""Which signals earn their cost, from the cache of a `selfknow train --cache all`.

    python -m benchmarks.ablations WORK --dtype DTYPE

Each set of signals goes to the head's wide linear model, which is cross-validated over five folds
of the greedy trivia answers in WORK. No test question is read. Maps are not cached, so they are
computed for the first `MAP_ROWS` rows, and compared on those.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.timing import print_table
from selfknow.data.readers import read_records
from selfknow.eval.metrics import Bootstrap, auroc, interval
from selfknow.heads.correctness import default_spec, probe_layer
from selfknow.heads.features import Layout, read_features
from selfknow.heads.signals import SignalSpec
from selfknow.inference.setup import open_runner
from selfknow.options import ModelOptions
from selfknow.train.cache import SignalCache
from selfknow.train.correctness import column_emphasis
from selfknow.train.examples import Examples
from selfknow.train.linear import fit_logistic, standardisation

MAP_ROWS, GRID = 1000, 8

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("work", type=Path)
parser.add_argument("--dtype", help="the one that WORK was made with")
arguments = parser.parse_args()
runner = open_runner(ModelOptions.build(dtype=arguments.dtype), with_head=False)
config, ours = runner.model.config, default_spec(runner.model.config)
records = read_records(arguments.work / "records.jsonl")
rows = runner.rows(
    [r for r in records if r["task"] == "trivia" and not r["sample"] and r["correct"] is not None]
)
y = torch.tensor([float(row.record["correct"]) for row in rows])


def summaries(spec: SignalSpec) -> tuple[Tensor, list[str]]:
    """Standardised and weighted as training does, with the kind of each column."""
    examples = Examples(runner, rows, spec, SignalCache(arguments.work, spec))
    layer = min(spec.hidden_layers, key=lambda layer: abs(layer - probe_layer(config)))
    x = examples.map(lambda s: read_features(s, layer).summary, range(len(rows)), "Summarising")
    heads = len(spec.attention_layers) * config.num_attention_heads
    layout = Layout.of(config.hidden_size, len(spec.hidden_layers), heads)
    kinds = [kind for kind, size in layout.summary for _ in range(size)]
    return standardised(x) * column_emphasis(layout), kinds


def standardised(x: Tensor) -> Tensor:
    mean, scale = standardisation(x)
    return (x - mean) * scale


def held_out(x: Tensor) -> Tensor:
    return fit_logistic(x, y[: len(x)], [range(fold, len(x), 5) for fold in range(5)]).held_out


def compare(scores: dict[str, Tensor]) -> None:
    labels = y[: len(next(iter(scores.values())))].numpy()
    bootstrap = Bootstrap(labels)
    draws = bootstrap.run([bootstrap.auroc(s.numpy()) for s in scores.values()])
    table = [
        {
            "Signals": name,
            "AUROC": f"{auroc(labels, s.numpy()):.3f}",
            "Less the first": "[{:+.3f}, {:+.3f}]".format(*interval(draw - draws[0])),
        }
        for (name, s), draw in zip(scores.items(), draws, strict=True)
    ]
    print_table(f"{len(labels):,} questions, cross-validated", table)


x, kinds = summaries(ours)
scores = {"The head's": held_out(x)}
for kind in dict.fromkeys(kinds):
    scores[f"No {kind}"] = held_out(x[:, [other != kind for other in kinds]])
for name, layers in (
    ("hidden_layers", (20,)),
    ("hidden_layers", (11, 15, 17)),
    ("hidden_layers", (23, 27, 31)),
    ("hidden_layers", (11, 15, 17, 19, 20, 23, 27, 31)),
    ("attention_layers", tuple(range(8, 16))),
    ("attention_layers", tuple(range(24, 32))),
    ("attention_layers", tuple(range(8, 32))),
):
    scores[f"{name} {layers}"] = held_out(summaries(replace(ours, **{name: layers}))[0])
compare(scores)

mapped = Examples(runner, rows, SignalSpec(map_layers=ours.attention_layers, grid=GRID), None)
maps = standardised(mapped.map(lambda s: (s.maps.flatten(1) + 1e-4).log(), range(MAP_ROWS), "Maps"))
x, maps = x[:MAP_ROWS], maps * 0.5 / maps.shape[1] ** 0.5  # the weight of the row statistics
both = torch.cat([x, maps], dim=1)
compare({"The head's": held_out(x), "With maps": held_out(both), "Maps alone": held_out(maps)})
