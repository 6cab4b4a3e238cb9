"""How well a head finds the wrong sentence.

    python -m benchmarks.sentences ragtruth entailment trained steps own --data FOLDER --work-dir W

FOLDER holds the public sets and, for `own`, the `own_answers.jsonl` that
`benchmarks.long_answers --test` writes. It resumes from W.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pandas
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import selfknow
from benchmarks.acting import Table, Trial
from benchmarks.timing import print_table
from selfknow.answering.options import GenerateOptions
from selfknow.data.readers import read_records
from selfknow.data.records import SENTENCE_SCORES, Record, context_text, question_key
from selfknow.data.spans import label_by_spans, sentence_labels
from selfknow.engines.readings import Readings, head_reader, note_readings, sentence_readers
from selfknow.engines.resumable import run_job, text_key
from selfknow.eval import metrics
from selfknow.eval.sentences import SENTENCE_STATISTICS
from selfknow.jobs.journal import Journal, digest

ENTAILMENT = "facebook/bart-large-mnli"
ENTAILED = 50  # right sentences that it reads, and wrong ones. Their shares do not move an AUROC
FOLDS = 3
STATISTICS = [name.removeprefix("sentence_") for name in SENTENCE_STATISTICS]
BASELINES = [*STATISTICS, "length", "position"]


def read(folder: Path, name: str, limit: int | None = None) -> list[Record]:
    label_by_spans(records := read_records(folder / f"{name}.jsonl", limit=limit))
    return records


def scored(trial: Trial, records: list[Record]) -> pandas.DataFrame:
    """A row for each sentence, with every method's score, and its response's label and score."""
    (work := Path(trial.options.work_dir)).mkdir(parents=True, exist_ok=True)
    runner, rows = trial.runner, trial.runner.rows(records)
    readers = {"whole": head_reader(trial.model)} | sentence_readers(trial.model)
    readings = Readings(work, readers | SENTENCE_STATISTICS)
    run_job(runner, rows, work, readings, "Scoring")
    note_readings(runner, rows, readings)
    table = []
    for row in rows:
        record, key = row.record, text_key(runner, row)
        pairs = zip(record[SENTENCE_SCORES], sentence_labels(record), strict=True)
        table += [
            {
                "response": record.get("data_source", "") + record["id"],
                "group": record.get("group", question_key(record)),
                "source": record.get("source_model") or record.get("data_source"),
                "passage": context_text(record),
                "text": record["response"][s["start"] : s["end"]],
                "start": s["start"],
                "correct": correct,
                "response_correct": record["correct"],
                "head": s["p_correct"],
                "whole": readings[key]["whole"][0],
                **{name: readings[key][f"sentence_{name}"][0][i] for name in STATISTICS},
                "length": s["start"] - s["end"],
                "position": -i,
            }
            for i, (s, correct) in enumerate(pairs)
        ]
    return pandas.DataFrame(table)


def by_response(sentences: pandas.DataFrame) -> pandas.DataFrame:
    """A statistic is that of the worst sentence. Position becomes the number of sentences."""
    kept = dict.fromkeys(("group", "source", "whole", "response_correct"), "first")
    worst = dict.fromkeys(BASELINES, "min") | {"length": "sum"}
    responses = sentences.groupby("response").agg(kept | worst)
    return responses.rename(columns={"whole": "head", "response_correct": "correct"})


def compare(title: str, rows: pandas.DataFrame, methods: list[str] = BASELINES) -> dict[str, str]:
    """AUROCs, and the head's lead over the best of `methods`, with whole groups resampled."""
    rows = rows[rows.correct.notna()]
    y = rows.correct.to_numpy(bool)
    cells = {"Rows": title, "Right": f"{y.sum():,} of {len(y):,}"}
    aurocs = {name: metrics.auroc(y, rows[name].to_numpy()) for name in ["head", *methods]}
    best, bootstrap = max(methods, key=aurocs.get), metrics.Bootstrap(y, rows.group.tolist())
    ours, theirs = bootstrap.run([bootstrap.auroc(rows[n].to_numpy()) for n in ("head", best)])
    lead = aurocs["head"] - aurocs[best], *metrics.interval(ours - theirs)
    cells["Head"] = "{:.3f} [{:.3f}, {:.3f}]".format(aurocs["head"], *metrics.interval(ours))
    cells["ECE"] = f"{metrics.ece(y, rows['head'].to_numpy()):.3f}"
    cells |= {name: f"{aurocs[name]:.3f}" for name in methods}
    return cells | {"Lead": "{:+.3f} [{:+.3f}, {:+.3f}]".format(*lead)}


def both_ways(sentences: pandas.DataFrame) -> list[dict[str, str]]:
    """By sentence and by response, pooled and within each source that has ten of each label."""
    table = []
    for unit, rows in (("Sentences", sentences), ("Responses", by_response(sentences))):
        table.append(compare(unit, rows))
        for source, own in rows.groupby("source"):
            if min(own.correct.tolist().count(value) for value in (True, False)) >= 10:
                table.append(compare(f"{unit}, {source}", own))
    return table


def ragtruth(trial: Trial, folder: Path) -> Table:
    return "RAGTruth", both_ways(scored(trial, read(folder, "ragtruth_qa", trial.options.limit)))


@torch.no_grad()
def entailment(trial: Trial, folder: Path) -> Table:
    """The probability that the passages entail the sentence. WORK keeps it, for any head."""
    sentences = scored(trial, read(folder, "ragtruth_qa", trial.options.limit))
    drawn = sentences.groupby("correct").sample(ENTAILED, random_state=0)
    tokenizer = AutoTokenizer.from_pretrained(ENTAILMENT)
    model = AutoModelForSequenceClassification.from_pretrained(ENTAILMENT, use_cache=False)
    entails = model.config.label2id["entailment"]
    kept = Journal(Path(trial.options.work_dir), "entailment")
    pairs = list(zip(drawn.passage, drawn.text, strict=True))
    for pair in pairs:
        if digest(pair) not in kept:
            inputs = tokenizer(*pair, truncation="only_first", return_tensors="pt")
            p = model(**inputs).logits.softmax(dim=-1)[0, entails].item()
            kept.add({digest(pair): [p, inputs["input_ids"].shape[1]]})
    scores, tokens = np.array([kept[digest(pair)] for pair in pairs]).T
    row = compare("Sentences", drawn.assign(entailment=scores), ["entailment"])
    return f"Beside {ENTAILMENT}, which reads {tokens.mean():.0f} tokens for each sentence", [row]


def trained(trial: Trial, folder: Path) -> Table:
    """`train` with its defaults, cross-validated by group."""
    groups, parts = sorted({record["group"] for record in read(folder, "ragtruth_qa")}), []
    Random(0).shuffle(groups)
    work, options = Path(trial.options.work_dir), trial.options
    for fold in range(FOLDS):
        records, held = read(folder, "ragtruth_qa"), groups[fold::FOLDS]
        if not (out := work / f"fold-{fold}").exists():
            selfknow.fit(
                model=trial.model.selfknow.backbone.id,
                data=[record for record in records if record["group"] not in held],
                dtype=options.dtype,
                out=out,
                work_dir=work / "folds",
            )
        own = Trial(replace(options, model=out))
        parts.append(scored(own, [record for record in records if record["group"] in held]))
    return f"Trained on RAGTruth, in {FOLDS} folds", both_ways(pandas.concat(parts))


def steps(trial: Trial, folder: Path) -> Table:
    """The first wrong step against right ones, in evenly spread solutions. A step is its worst."""
    records = read(folder, "processbench_gsm8k")
    records = records[:: len(records) // (trial.options.limit or 200)]
    sentences = scored(trial, records)
    starts = {record["id"]: [step["start"] for step in record["steps"]] for record in records}
    pairs = zip(sentences.response, sentences.start, strict=True)
    sentences["step"] = [np.searchsorted(starts[name], start, "right") for name, start in pairs]
    worst = dict.fromkeys(["head", "correct", *BASELINES], "min") | {"length": "sum"}
    labelled = sentences[sentences.correct.notna()].astype({"correct": bool})
    each = labelled.groupby(["response", "step"]).agg(worst | {"group": "first"})
    sound = by_response(sentences).assign(correct=labelled.groupby("response").correct.all())
    return "ProcessBench", [compare("Steps", each), compare("Solutions", sound)]


def own(trial: Trial, folder: Path) -> Table:
    return "The model's own long answers", both_ways(scored(trial, read(folder, "own_answers")))


if __name__ == "__main__":
    every: list[Callable[[Trial, Path], Table]] = [ragtruth, entailment, trained, steps, own]
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work-dir", required=True)
    for flag in ("--model", "--dtype"):
        parser.add_argument(flag)
    parser.add_argument("--limit", type=int, help="rows of `ragtruth`, `entailment` and `steps`")
    flags = vars(parser.parse_args())
    chosen, folder = map(flags.pop, ("parts", "data"))
    trial = Trial(GenerateOptions.build(**flags))
    for part in chosen:
        print_table(*parts[part](trial, folder))
