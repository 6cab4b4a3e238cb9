"""How a head does on what applications send.

    python -m benchmarks.traffic sets|near-misses|not-questions --data FOLDER --work-dir WORK

FOLDER holds the public question sets, of which `--sets` names some. It resumes from WORK, where it
also leaves each set's confident errors to be read.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from benchmarks.acting import Table, Trial, mean_with_interval
from benchmarks.timing import print_table
from selfknow.answering.decisions import is_unfamiliar, threshold_for
from selfknow.answering.options import GenerateOptions
from selfknow.data.readers import read_records
from selfknow.data.records import UNFAMILIARITY, Record
from selfknow.engines.readings import familiarity_readers
from selfknow.eval import metrics
from selfknow.eval.baselines.training_free import TOKEN_STATISTICS
from selfknow.train.examples import Examples
from selfknow.train.foils import gold_and_near_misses

WRITTEN = Path(__file__).parent / "data"
# Each set's task, and how many of its first rows are taken.
SETS = {
    "triviaqa_test": ("trivia", 3000),
    "system_prompts": ("trivia", 600),  # the same questions, under prompts that training never saw
    "squad2_test": ("trivia", 1000),
    "popqa": ("trivia", 1000),
    "movies": ("trivia", 1000),
    "simpleqa": ("trivia", 100),
    "drop": ("trivia", 200),
    "hotpotqa": ("trivia", 150),
    "xquad_de": ("trivia", 138),
    "chinese_simpleqa": ("trivia", 200),
    "commonsenseqa": ("choice", 300),
    "mmlu_sample": ("choice", 200),
    "mmlu_pro_sample": ("choice", 150),
    "svamp": ("math", 100),
}
ENOUGH = 15  # right answers, and wrong ones, for an AUROC


def read_set(folder: Path, name: str) -> list[Record]:
    task, limit = SETS[name]
    if name != "system_prompts":
        return read_records(folder / f"{name}.jsonl", task=task, limit=limit)
    records = read_records(folder / "triviaqa_test.jsonl", task=task, limit=limit)
    return under_system_prompts(records)


def under_system_prompts(records: list[Record]) -> list[Record]:
    prompts = (WRITTEN / "system_prompts.txt").read_text().splitlines()
    for i, record in enumerate(records):
        turns = {"system": prompts[i % len(prompts)], "user": record["question"]}
        record["messages"] = [{"role": role, "content": text} for role, text in turns.items()]
    return records


def score(trial: Trial, examples: Examples) -> dict[str, np.ndarray]:
    """The head's scores, then each token statistic's. The rows get their unfamiliarity."""
    readers = {"head": trial.model.score_signals}
    others = TOKEN_STATISTICS | familiarity_readers(trial.model)
    readers |= {name: reader.read for name, reader in others.items()}
    scores = trial.scores(examples, readers=readers)
    for row, distance in zip(examples.rows, scores.pop(UNFAMILIARITY, ()), strict=False):
        row.record[UNFAMILIARITY] = float(distance)
    return scores


def sets(trial: Trial, folder: Path, names: list[str]) -> Table:
    table = []
    for name in names:
        examples = trial.examples(read_set(folder, name)[: trial.options.limit])
        scores, y = score(trial, examples), examples.labels.numpy()
        pairs = list(zip(examples.rows, scores["head"].tolist(), strict=True))
        given = np.array([threshold_for(trial.runner, r).decide(p) == "answer" for r, p in pairs])
        flagged = np.array([is_unfamiliar(trial.runner, row) for row in examples.rows])
        parts = {name: np.full(len(y), True)}
        answerable = np.array([row.record.get("answerable") is not False for row in examples.rows])
        if not answerable.all():
            parts[f"{name}, answerable"] = answerable
        for title, among in parts.items():
            ranked = ranking(y[among], {method: s[among] for method, s in scores.items()})
            acted = acting(y[among], given[among], flagged[among])
            table.append({"Set": title, "Rows": among.sum(), **ranked, **acted})
        errors = [row.record | {"p_correct": p} for row, p in pairs if not row.record["correct"]]
        errors.sort(key=lambda record: -record["p_correct"])
        lines = "".join(json.dumps(record) + "\n" for record in errors[:50])
        (Path(trial.options.work_dir) / f"{name}.errors.jsonl").write_text(lines)
    return "Set by set", table


def ranking(y: np.ndarray, scores: dict[str, np.ndarray]) -> dict[str, str]:
    """The best token statistic is picked on these very rows, which favours it."""
    p = scores.pop("head")
    cells = {"Right": f"{y.mean():.1%}", "AUROC": "", "Token statistic": "", "Lead": ""}
    if ENOUGH <= y.sum() <= len(y) - ENOUGH:
        best, bootstrap = (
            max(scores.values(), key=lambda s: metrics.auroc(y, s)),
            metrics.Bootstrap(y),
        )
        ours, theirs = bootstrap.run([bootstrap.auroc(p), bootstrap.auroc(best)])
        head, statistic = metrics.auroc(y, p), metrics.auroc(y, best)
        cells["AUROC"] = "{:.3f} [{:.3f}, {:.3f}]".format(head, *metrics.interval(ours))
        cells["Token statistic"] = f"{statistic:.3f}"
        lead = head - statistic, *metrics.interval(ours - theirs)
        cells["Lead"] = "{:+.3f} [{:+.3f}, {:+.3f}]".format(*lead)
    return cells | {"ECE": f"{metrics.ece(y, p):.3f}"}


def acting(y: np.ndarray, given: np.ndarray, flagged: np.ndarray) -> dict[str, str]:
    error = ""
    if given.any():
        test = binomtest(int((1 - y[given]).sum()), int(given.sum()))
        error = "{:.0%} [{:.0%}, {:.0%}]".format(test.statistic, *test.proportion_ci())
    return {"Answered": f"{given.mean():.1%}", "Wrong": error, "Flagged": f"{flagged.mean():.0%}"}


def near_misses(trial: Trial, *_: object) -> Table:
    """How often the right answer outscores a near miss in the same words."""
    records, table = read_records(WRITTEN / "near_misses.jsonl", task="trivia"), []
    for title, passage in (("Closed book", False), ("With a passage", True)):
        chosen = [record for record in records if bool(record.get("context")) == passage]
        pairs = [pair for record in chosen for pair in gold_and_near_misses(record)]
        scores = score(trial, trial.examples([record for pair in pairs for record in pair]))
        wins = {name: (np.sign(s[::2] - s[1::2]) + 1) / 2 for name, s in scores.items()}
        head, p = wins.pop("head"), scores["head"]
        table.append(
            {
                "Questions": title,
                "Pairs": len(pairs),
                "The right one wins": mean_with_interval(head),
                "By the best token statistic": f"{max(map(np.mean, wins.values())):.3f}",
                "Mean scores": f"{p[::2].mean():.2f} and {p[1::2].mean():.2f}",
            }
        )
    return "Near misses", table


def not_questions(trial: Trial, *_: object) -> Table:
    """The flag is raised before the first token, so nothing is generated."""
    table = []
    for title, put in (("Alone", list), ("Under a system prompt", under_system_prompts)):
        records = put(read_records(WRITTEN / "not_questions.jsonl", task="trivia"))
        examples = trial.examples([r | {"response": "", "correct": False} for r in records])
        score(trial, examples)
        flagged = sum(is_unfamiliar(trial.runner, row) for row in examples.rows)
        table.append({"Put": title, "Flagged": f"{flagged} of {len(records)}"})
    return "Inputs that are no factual question", table


if __name__ == "__main__":
    parts = {"sets": sets, "near-misses": near_misses, "not-questions": not_questions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work-dir", required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    for flag in ("--model", "--dtype"):
        parser.add_argument(flag)
    parser.add_argument("--limit", type=int, help="at most this many rows of each set")
    flags = vars(parser.parse_args())
    chosen, folder, names = map(flags.pop, ("parts", "data", "sets"))
    trial = Trial(GenerateOptions.build(**flags))
    for part in chosen:
        print_table(*parts[part](trial, folder, names))
