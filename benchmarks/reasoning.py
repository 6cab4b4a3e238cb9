"""How well a head foretells that a long response is right, beside its rivals.

    python -m benchmarks.reasoning --model HEAD --data FILE --task math --work-dir WORK

`--rival` names another head on the same backbone. It resumes from WORK.
"""

from collections.abc import Mapping

import numpy as np

from benchmarks.acting import Table, Trial, trial_parser
from benchmarks.timing import print_table
from selfknow.answering.options import GenerateOptions
from selfknow.data.records import is_cut_off
from selfknow.eval import metrics
from selfknow.eval.baselines.training_free import TOKEN_STATISTICS
from selfknow.labels.labelling import read_data
from selfknow.train.examples import Examples


def compare(y: np.ndarray, scores: Mapping[str, np.ndarray]) -> dict[str, str]:
    """The first score's AUROC and ECE; then each other's AUROC, and the first one's lead."""
    bootstrap, (first, *others) = metrics.Bootstrap(y), scores
    aurocs = {name: metrics.auroc(y, s) for name, s in scores.items()}
    ours, *theirs = bootstrap.run(list(map(bootstrap.auroc, scores.values())))
    cells = {first: "{:.3f} [{:.3f}, {:.3f}]".format(aurocs[first], *metrics.interval(ours))}
    cells["ECE"] = f"{metrics.ece(y, scores[first]):.3f}"
    for name, drawn in zip(others, theirs, strict=True):
        lead = metrics.interval(ours - drawn)
        cells[name] = "{:.3f} [{:+.3f}, {:+.3f}]".format(aurocs[name], *lead)
    return cells


def measure(
    trial: Trial, examples: Examples, indices: np.ndarray, rivals: Mapping[str, np.ndarray]
) -> dict[str, object]:
    """The best token statistic is picked on these very rows, which favours it."""
    y, head = examples.labels.numpy()[indices], trial.model.require_head()
    ours = trial.score_so_far if indices[0] in examples.cuts else trial.model.score_signals
    readers = {"Head": ours, "Probe": head.probe_logits}
    readers |= {name: reader.read for name, reader in TOKEN_STATISTICS.items()}
    scores = trial.scores(examples, indices.tolist(), readers)
    statistics = [scores.pop(name) for name in TOKEN_STATISTICS]
    scores["Token statistic"] = max(statistics, key=lambda s: metrics.auroc(y, s))
    scores["Length"] = -np.array([examples.response_length(i) for i in indices], dtype=float)
    return {"Rows": len(y), "Right": f"{y.mean():.1%}", **compare(y, scores | dict(rivals))}


def ranking(trial: Trial, rival: Trial | None, shares: list[float], counts: list[int]) -> Table:
    """Telling that a response was cut off takes no skill, so the others are also measured alone."""
    records = read_data(trial.options)
    examples = trial.examples(records)
    every, records = np.arange(len(examples.rows)), [row.record for row in examples.rows]
    cut = np.array([is_cut_off(record) for record in records])
    rivals = {}
    if rival:
        readers = {"Rival": rival.model.score_signals}
        rivals = rival.scores(rival.examples(records), readers=readers)
    table, right = [], examples.labels.numpy()
    for title, among in (("Whole", every), ("Not cut off", every[~cut]), ("Cut off", every[cut])):
        if len(set(right[among])) > 1:
            theirs = {name: s[among] for name, s in rivals.items()}
            table.append({"Responses": title, **measure(trial, examples, among, theirs)})
    lengths, prefixes = list(map(examples.response_length, every)), {}
    for share in shares:  # such a cut gives away the final length, which a fixed one does not
        prefixes[f"The first {share:.0%}"] = [(i, int(share * n)) for i, n in enumerate(lengths)]
    for count in counts:
        running = [(i, count) for i, n in enumerate(lengths) if n > count]
        prefixes[f"The first {count} tokens, of those that go on"] = running
    for title, cuts in prefixes.items():
        cells = measure(trial, examples, np.array(examples.add_prefixes(cuts)), {})
        table.append({"Responses": title, **cells, **dict.fromkeys(rivals, "")})
    tokens = np.mean(lengths)
    return (
        f"{tokens:.0f} tokens each; {cut.sum()} cut off, {right[cut].sum():.0f} of those right",
        table,
    )


if __name__ == "__main__":
    parser = trial_parser(__doc__)
    parser.add_argument("--rival")
    parser.add_argument("--thinking", action="store_true", default=None)
    parser.add_argument("--shares", type=float, nargs="*", default=[], help="of each response")
    parser.add_argument("--tokens", type=int, nargs="*", default=[], help="of each response")
    flags = vars(parser.parse_args())
    other, shares, counts = map(flags.pop, ("rival", "shares", "tokens"))
    rival = Trial(GenerateOptions.build(**flags | {"model": other})) if other else None
    print_table(*ranking(Trial(GenerateOptions.build(**flags)), rival, shares, counts))
