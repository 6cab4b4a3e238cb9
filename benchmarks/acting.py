"""What the score is good for, beyond ranking the model's own finished answers.

    python -m benchmarks.acting foils|best-of|prefixes --data FILE --limit N --work-dir WORK

It resumes from WORK, and runs under `accelerate launch` too.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from benchmarks.timing import print_table
from selfknow.answering.answers import Answer, best_answer
from selfknow.answering.options import GenerateOptions
from selfknow.chat.replies import final_text
from selfknow.data.records import Record
from selfknow.engines.resumable import run_job, with_samples
from selfknow.engines.setup import open_generating_runner
from selfknow.eval import metrics
from selfknow.eval.baselines.trained import probe_features, probe_spec
from selfknow.eval.baselines.training_free import TOKEN_STATISTICS
from selfknow.heads.signals import Signals
from selfknow.jobs import processes
from selfknow.labels.labelling import label, read_data
from selfknow.labels.rules import answer_key
from selfknow.modeling.decoder import Decoder
from selfknow.train.cache import SignalCache
from selfknow.train.examples import Examples
from selfknow.train.foils import gold_and_foils

CANDIDATES = 8
Table = tuple[str, list[dict[str, object]]]


class Trial:
    def __init__(self, options: GenerateOptions) -> None:
        self.options = options
        self.runner = open_generating_runner(options)
        self.model = self.runner.model

    def examples(self, records: list[Record]) -> Examples:
        work, spec = Path(self.options.work_dir), self.model.require_head().spec
        work.mkdir(parents=True, exist_ok=True)
        rows, cache = self.runner.rows(records), SignalCache(work, spec)
        run_job(self.runner, rows, work, cache, "Answering")
        label(records, None, self.options, work)
        graded = [row for row in rows if row.record["correct"] is not None]
        return Examples(self.runner, graded, spec, cache)

    def score_so_far(self, signals: Signals) -> torch.Tensor:
        """What `stream` shows, within the first sentence."""
        head, block = self.model.require_head(), self.model.selfknow
        return block.adapted(block.calibrator(head.read_both(head.state_after(signals))[:, 1]))

    def scores_by_step(self, signals: Signals, rows: int) -> torch.Tensor:
        """[batch, steps, 2]: `Head.read_both` as probabilities, after each `rows` more."""
        head, block = self.model.require_head(), self.model.selfknow
        state, logits = head.start(len(signals.rows)), []
        for step in signals.split(rows):
            state = head.update(state, step)
            logits.append(head.read_both(state))
        return block.adapted(block.calibrator(torch.stack(logits, dim=1)))

    def scores(
        self, examples: Examples, indices: ArrayLike | None = None, readers: dict | None = None
    ) -> dict[str, np.ndarray]:
        readers = readers or {
            "Head": self.model.score_signals,
            "Mean log-probability": TOKEN_STATISTICS["mean_log_prob"].read,
        }
        table = examples.map(
            lambda signals: torch.stack([read(signals) for read in readers.values()], dim=1),
            range(len(examples.rows)) if indices is None else indices,
            "Scoring",
        )
        return dict(zip(readers, table.T.numpy(), strict=True))


def trial_parser(description: str | None) -> argparse.ArgumentParser:
    """The flags that every `Trial` takes."""
    parser = argparse.ArgumentParser(description=description)
    for flag in ("--data", "--work-dir"):
        parser.add_argument(flag, required=True)
    for flag in ("--model", "--task", "--dtype"):
        parser.add_argument(flag)
    parser.add_argument("--limit", type=int)
    return parser


def foils(trial: Trial) -> Table:
    """How often the gold answer outscores a plausible wrong one in the same words."""
    own, spec = trial.examples(read_data(trial.options)), probe_spec(Decoder(trial.model).shape)
    states = own.map(lambda s: probe_features(s.select(spec)), range(len(own.rows)), "States")
    pairs = gold_and_foils([row.record for row in own.rows], states)
    written = trial.examples([record for pair in pairs for record in pair])
    scores = trial.scores(written)
    wins = {name: (np.sign(s[::2] - s[1::2]) + 1) / 2 for name, s in scores.items()}
    y = written.labels.numpy()
    return f"Gold against foil, {len(pairs)} questions", [
        {
            "Score": name,
            "Gold wins": mean_with_interval(wins[name]),
            "Less the head's": mean_with_interval(wins[name] - wins["Head"]),
            "AUROC over all": f"{metrics.auroc(y, s):.3f}",
            "ECE": f"{metrics.ece(y, s):.3f}" if name == "Head" else "",
        }
        for name, s in scores.items()
    ]


def best_of(trial: Trial) -> Table:
    """Accuracy when one of the greedy answer and seven samples is chosen."""
    examples = trial.examples(with_samples(read_data(trial.options), CANDIDATES))
    scores, right = trial.scores(examples)["Head"], examples.labels.numpy()
    picks: dict[str, list[float]] = {}
    for start in range(0, len(right), CANDIDATES):
        records = [row.record for row in examples.rows[start : start + CANDIDATES]]
        answers = [
            Answer(
                text=final_text(record["response"]),
                p_correct=p,
                finish_reason=record["finish_reason"],
                source="",
            )
            for record, p in zip(records, scores[start:], strict=False)
        ]
        keys = [answer_key(a.text, records[0]["task"], records[0].get("choices")) for a in answers]
        chosen = {
            "Greedy": 0,
            "Majority vote": keys.index(Counter(keys).most_common(1)[0][0]),  # ties go to greedy
            "Best by score": answers.index(best_answer(answers, "score", records[0])),
            "Score-weighted vote": answers.index(best_answer(answers, "vote", records[0])),
            "Any of the eight (a ceiling)": right[start : start + CANDIDATES].argmax(),
        }
        for name, i in chosen.items():
            picks.setdefault(name, []).append(right[start + i])
    return f"Best of {CANDIDATES}, {len(picks['Greedy'])} questions", [
        {
            "Choice": name,
            "Accuracy": f"{np.mean(values):.3f}",
            "Less greedy": mean_with_interval(np.subtract(values, picks["Greedy"])),
            "Less majority": mean_with_interval(np.subtract(values, picks["Majority vote"])),
        }
        for name, values in picks.items()
    ]


def prefixes(trial: Trial) -> Table:
    """How well the score so far foretells whether the finished answer is right."""
    examples = trial.examples(read_data(trial.options))
    y, rows = examples.labels.numpy(), []
    lengths = [examples.response_length(i) for i in range(len(y))]
    for name, share in (("Before the first token", 0), ("Halfway", 0.5), ("At the end", 1)):
        cut = examples.add_prefixes([(i, int(share * n)) for i, n in enumerate(lengths)])
        readers = {
            "Head": trial.score_so_far if share < 1 else trial.model.score_signals,
            "Baseline": TOKEN_STATISTICS["mean_log_prob"].read,
        }
        p, baseline = trial.scores(examples, cut, readers).values()
        low, high = metrics.auroc_interval(y, p)
        rows.append(
            {
                "When": name,
                "AUROC": f"{metrics.auroc(y, p):.3f} [{low:.3f}, {high:.3f}]",
                "ECE": f"{metrics.ece(y, p):.3f}",
                "Mean log-probability's AUROC": f"{metrics.auroc(y, baseline):.3f}",
            }
        )
    return f"{len(y)} questions, {y.mean():.1%} right, {np.mean(lengths):.0f} tokens each", rows


def mean_with_interval(values: np.ndarray) -> str:
    """With a 95% bootstrap interval."""
    means = np.random.default_rng(0).choice(values, (2000, len(values))).mean(axis=1)
    low, high = metrics.interval(means)
    return f"{values.mean():.3f} [{low:.3f}, {high:.3f}]"


if __name__ == "__main__":
    parts = {"foils": foils, "best-of": best_of, "prefixes": prefixes}
    parser = trial_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--batch-size", type=int)
    flags = vars(parser.parse_args())
    chosen = flags.pop("parts")
    trial = Trial(GenerateOptions.build(**flags))
    for part in chosen:
        table = parts[part](trial)
        if processes.rank() == 0:
            print_table(*table)
