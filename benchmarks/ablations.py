"""Which signals earn their cost, from the cache of a `selfknow train --cache all`.

    python -m benchmarks.ablations WORK [signals] [maps] [parts] [transfer]

All use the greedy trivia answers in WORK, and no test question. For `signals`, each set goes to the
head's wide linear model, cross-validated over five folds. `maps` does the same on the first
`MAP_ROWS` rows, since maps are not cached. `parts` compares those of the trained `--model`
on the rows that were held out to calibrate it.

`transfer` needs only the head's own cache. It takes every row, and scores each data set by a wide
linear model that was fitted on the others.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.timing import print_table
from selfknow.data.readers import read_records
from selfknow.data.records import SOURCE
from selfknow.engines.options import ModelOptions
from selfknow.engines.runner import Runner
from selfknow.engines.setup import open_runner
from selfknow.eval.metrics import Bootstrap, auroc, interval
from selfknow.heads.correctness import default_spec, probe_layer
from selfknow.heads.features import Layout, read_features
from selfknow.heads.signals import Signals, SignalSpec
from selfknow.train.cache import SignalCache
from selfknow.train.correctness import column_emphasis
from selfknow.train.examples import Examples
from selfknow.train.linear import fit_logistic, standardisation

MAP_ROWS, GRID = 1000, 8
OTHER_LAYERS = (
    ("hidden_layers", (20,)),
    ("hidden_layers", (11, 15, 17)),
    ("hidden_layers", (23, 27, 31)),
    ("hidden_layers", (11, 15, 17, 19, 20, 23, 27, 31)),
    ("attention_layers", tuple(range(8, 16))),
    ("attention_layers", tuple(range(24, 32))),
    ("attention_layers", tuple(range(8, 32))),
)


class Study:
    def __init__(
        self, runner: Runner, records: Path, limit: int | None = None, every: bool = False
    ) -> None:
        self.runner, self.work, self.shape = runner, records.parent, runner.decoder.shape
        graded = [r for r in read_records(records) if r["correct"] is not None]
        greedy = [r for r in graded if r["task"] == "trivia" and not r["sample"]]
        self.rows = runner.rows(graded if every else greedy[:limit])
        self.y = torch.tensor([float(row.record["correct"]) for row in self.rows])

    def read(self, spec: SignalSpec, reader) -> Tensor:
        cache = None if spec.map_layers else SignalCache(self.work, spec)
        examples = Examples(self.runner, self.rows, spec, cache)
        return examples.map(reader, range(len(self.rows)), "Reading")

    def summaries(self, spec: SignalSpec) -> tuple[Tensor, list[str]]:
        """Standardised and weighted as training does, with the kind of each column."""
        layer = min(spec.hidden_layers, key=lambda layer: abs(layer - probe_layer(self.shape)))
        x = self.read(spec, lambda s: read_features(s, layer).summary)
        heads = len(spec.attention_layers) * self.shape.heads
        layout = Layout.of(self.shape.width, len(spec.hidden_layers), heads, bool(spec.sources))
        kinds = [kind for kind, size in layout.summary for _ in range(size)]
        return standardised(x) * column_emphasis(layout), kinds

    def held_out(self, x: Tensor) -> Tensor:
        return fit_logistic(x, self.y, [range(fold, len(x), 5) for fold in range(5)]).held_out

    def compare(self, scores: dict[str, Tensor]) -> None:
        labels = self.y.numpy()
        bootstrap = Bootstrap(labels)
        draws = bootstrap.run([bootstrap.auroc(s.numpy()) for s in scores.values()])
        table = [
            {
                "Score": name,
                "AUROC": f"{auroc(labels, s.numpy()):.3f}",
                "Less the first": "[{:+.3f}, {:+.3f}]".format(*interval(draw - draws[0])),
            }
            for (name, s), draw in zip(scores.items(), draws, strict=True)
        ]
        print_table(f"{len(labels):,} questions", table)


def standardised(x: Tensor) -> Tensor:
    mean, scale = standardisation(x)
    return (x - mean) * scale


def signals(runner: Runner, work: Path) -> None:
    study, ours = Study(runner, work / "records.jsonl"), default_spec(runner.decoder.shape)
    x, kinds = study.summaries(ours)
    scores = {"The head's signals": study.held_out(x)}
    for kind in dict.fromkeys(kinds):
        scores[f"No {kind}"] = study.held_out(x[:, [other != kind for other in kinds]])
    for name, layers in OTHER_LAYERS:
        x = study.summaries(replace(ours, **{name: layers}))[0]
        scores[f"{name} {layers}"] = study.held_out(x)
    study.compare(scores)


def maps(runner: Runner, work: Path) -> None:
    study, ours = (
        Study(runner, work / "records.jsonl", MAP_ROWS),
        default_spec(runner.decoder.shape),
    )
    spec = SignalSpec(map_layers=ours.attention_layers, grid=GRID)
    cells = standardised(study.read(spec, lambda s: (s.maps.flatten(1) + 1e-4).log()))
    cells *= 0.5 / cells.shape[1] ** 0.5  # the weight of the row statistics
    x = study.summaries(ours)[0]
    sets = {"The head's signals": x, "With maps": torch.cat([x, cells], dim=1), "Maps alone": cells}
    study.compare({name: study.held_out(columns) for name, columns in sets.items()})


def parts(runner: Runner, work: Path) -> None:
    study, head = Study(runner, work / "calibration.jsonl"), runner.model.require_head()

    def logits(signals: Signals) -> Tensor:
        whole, probe = head(signals), head.probe_logits(signals)
        members = head.member_logits(head.features(signals))
        networks = members.mean(dim=1)
        linear = whole - head.mix[2] * networks
        return torch.column_stack([whole, probe, linear, networks, members])

    columns = study.read(head.spec, logits).T
    names = ["The head", "Probe", "No networks", "All networks"]
    names += [f"Network {i + 1}" for i in range(len(columns) - len(names))]
    study.compare(dict(zip(names, columns, strict=True)))


def transfer(runner: Runner, work: Path) -> None:
    study, ours = (
        Study(runner, work / "records.jsonl", every=True),
        runner.model.require_head().spec,
    )
    sets = defaultdict(list)
    for i, row in enumerate(study.rows):
        sets[row.record[SOURCE]].append(i)
    table = {name: {"Left out": name, "Rows": len(rows)} for name, rows in sets.items()}
    for title, spec in (("With sources", ours), ("Without", replace(ours, sources=None))):
        scores = fit_logistic(study.summaries(spec)[0], study.y, list(sets.values())).held_out
        for name, rows in sets.items():
            table[name][title] = f"{auroc(study.y[rows].numpy(), scores[rows].numpy()):.3f}"
    print_table("AUROC on a data set that the model never saw", list(table.values()))


if __name__ == "__main__":
    studies = {"signals": signals, "maps": maps, "parts": parts, "transfer": transfer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--model", help="default: the starter model")
    parser.add_argument("--dtype", help="the one that WORK was made with")
    arguments = parser.parse_args()
    runner = open_runner(ModelOptions.build(model=arguments.model, dtype=arguments.dtype))
    for name in arguments.studies:
        studies[name](runner, arguments.work)
