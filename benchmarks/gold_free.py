"""What a head is worth with no gold answers, or with a few.

    python -m benchmarks.gold_free sources|curve|cost|adapt --data FOLDER --work-dir WORK

FOLDER holds the public question sets. Heads are trained on the first 2,000 questions of
triviaqa_train, and measured on the first 1,000 of triviaqa_test. It resumes from WORK.
"""

import argparse
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import selfknow
from benchmarks.acting import Trial
from benchmarks.timing import median_seconds, print_table
from selfknow.answering.options import GenerateOptions
from selfknow.data.readers import read_records
from selfknow.engines.resumable import run_job, with_samples
from selfknow.eval import metrics
from selfknow.eval.baselines.training_free import TOKEN_STATISTICS
from selfknow.labels.agreement import Case, consistencies, matches
from selfknow.labels.rules.builtin import graded_text

BACKBONE, STRONGER = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("360M", "1.7B"))
SOURCES = {
    "gold": {},
    "consistency": {"labels": "consistency"},
    "reference": {"reference_model": STRONGER},
    "judge": {"labels": "judge", "judge": STRONGER},
}
QUESTIONS, SAMPLES, LABELLED = 2000, 5, 300


def questions(name, limit):
    return read_records(flags.data / f"{name}.jsonl", task="trivia", limit=limit, quiet=True)


def trial(model):
    return Trial(GenerateOptions.build(model=model, work_dir=flags.work_dir / "rows", **loading))


def head(name, gold, others, **labelling):
    """Trained on `gold` questions with their answers, and `others` without."""
    if not (out := flags.work_dir / name).exists():
        rows = questions("triviaqa_train", gold + others)
        data = rows[:gold] + [{"question": row["question"]} for row in rows[gold:]]
        settings = {"work_dir": flags.work_dir / "rows", "task": "trivia", "max_new_tokens": 256}
        selfknow.fit(model=BACKBONE, data=data, out=out, **settings, **labelling, **loading)
    return out


def by_source(name):
    gold = QUESTIONS * (name == "gold")
    return head(name, gold, QUESTIONS - gold, **SOURCES[name])


@cache
def tested(model):
    """The labels, the head's scores, and the best token statistic's."""
    own = trial(model)
    examples = own.examples(questions("triviaqa_test", 1000))
    readers = {name: reader.read for name, reader in TOKEN_STATISTICS.items()}
    scores = own.scores(examples, readers=readers | {"head": own.model.score_signals})
    y, p = examples.labels.numpy(), scores.pop("head")
    return y, p, max(scores.values(), key=lambda each: metrics.auroc(y, each))


def sampled_consistency(own, records, work=None):
    rows = own.runner.rows(with_samples(records, 1 + SAMPLES))
    with TemporaryDirectory() as afresh:
        run_job(own.runner, rows, work or Path(afresh), None, "Sampling")
    texts = np.reshape([graded_text(row.record) for row in rows], (-1, 1 + SAMPLES)).tolist()
    cases = [Case.of(r, said[:1], said[1:]) for r, said in zip(records, texts, strict=True)]
    found = consistencies(lambda claims: list(map(matches, claims)), cases)
    return np.array([each.values[0] or 0 for each in found])


def auroc(y, scores, less=None):
    bootstrap = metrics.Bootstrap(y)
    if less is None:
        [drawn] = bootstrap.run([bootstrap.auroc(scores)])
        return "{:.3f} [{:.3f}, {:.3f}]".format(metrics.auroc(y, scores), *metrics.interval(drawn))
    ours, theirs = bootstrap.run([bootstrap.auroc(scores), bootstrap.auroc(less)])
    lead = metrics.auroc(y, scores) - metrics.auroc(y, less)
    return "{:+.3f} [{:+.3f}, {:+.3f}]".format(lead, *metrics.interval(ours - theirs))


def sources():
    y, _, statistic = tested(by_source("gold"))
    own, records = trial(by_source("gold")), questions("triviaqa_test", 1000)
    agreeing = sampled_consistency(own, records, flags.work_dir / "rows")
    rivals = {"the token statistic": statistic, "five samples": agreeing}
    print({name: auroc(y, scores) for name, scores in rivals.items()})
    table = []
    for name in flags.sources:
        p = tested(by_source(name))[1]
        leads = {f"Less {rival}": auroc(y, p, scores) for rival, scores in rivals.items()}
        table.append(
            {"Labels": name, "AUROC": auroc(y, p), **leads, "ECE": f"{metrics.ece(y, p):.3f}"}
        )
    return "By the source of the labels", table


def curve():
    def adapted(gold):
        """On questions that the first stage did not see."""
        if not (out := flags.work_dir / f"adapted-{gold}").exists():
            data = questions("triviaqa_train", QUESTIONS + gold)[QUESTIONS:]
            settings = {"work_dir": flags.work_dir / "rows", **loading}
            selfknow.calibrate(
                model=by_source("consistency"), data=data, adapt=True, out=out, **settings
            )
        return out

    ways = {
        "Alone": lambda gold: head(f"gold-{gold}", gold, 0),
        "Consistency, then --adapt": adapted,
    }
    ways["Mixed with consistency"] = lambda gold: head(
        f"mixed-{gold}", gold, QUESTIONS - gold, labels="consistency"
    )
    most, table = tested(ways["Alone"](1000))[1], []
    heads = [("Consistency", 0, by_source("consistency"))]
    heads += [(way, gold, make(gold)) for way, make in ways.items() for gold in (100, 300, 1000)]
    for way, gold, model in heads:
        y, p, _ = tested(model)
        figures = {"AUROC": auroc(y, p), "Less 1,000 alone": auroc(y, p, most)}
        table.append(
            {"Way": way, "Gold labels": gold, **figures, "ECE": f"{metrics.ece(y, p):.3f}"}
        )
    return "By the number of gold labels", table


def cost():
    own, records = trial(by_source("consistency")), questions("triviaqa_test", 16)
    asked, sk = (
        [row["question"] for row in records],
        selfknow.load(by_source("consistency"), **loading),
    )
    calls = {"head": lambda: sk.ask(asked), "samples": lambda: sampled_consistency(own, records)}
    seconds = median_seconds(calls, own.model.device, rounds=1)
    return "An answer and its score", [
        {"Head / five samples": f"{seconds['head'] / seconds['samples']:.2f}"}
    ]


def adapt():
    table = []
    for name, limit in {"popqa": 1000, "drop": 700}.items():
        rows = np.random.default_rng(0).permutation(np.array(questions(name, limit))).tolist()
        settings = {"work_dir": flags.work_dir / "rows", **loading}
        models = {"Before": None}
        for title, count in (
            (f"On {LABELLED}", LABELLED),
            ("On half, as to certify", LABELLED // 2),
        ):
            out = models[title] = flags.work_dir / f"{name}-{count}"
            selfknow.calibrate(data=rows[:count], adapt=True, out=out, **settings)
        found = {}
        for title, model in models.items():
            own = trial(model)
            examples = own.examples([dict(row) for row in rows[LABELLED:]])
            found[title] = (
                f"{metrics.ece(examples.labels.numpy(), own.scores(examples)['Head']):.3f}"
            )
        table.append({"Set": name, "Other rows": limit - LABELLED, **found})
    return "The starter's ECE", table


if __name__ == "__main__":
    parts = {"sources": sources, "curve": curve, "cost": cost, "adapt": adapt}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work-dir", type=Path, required=True)
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--dtype")
    flags = parser.parse_args()
    loading = {"dtype": flags.dtype}
    for part in flags.parts:
        print_table(*parts[part]())
