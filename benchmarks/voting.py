"""Accuracy against tokens, for ways to spend up to eight answers on a question.

    python -m benchmarks.voting --model HEAD --data FILE --task math --limit N --work-dir WORK

The greedy answer and seven samples are written once, with their score after each token. Every way
is then replayed on them, ours through the `Job` that `ask` uses. It resumes from WORK.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.acting import CANDIDATES, Table, Trial, mean_with_interval, trial_parser
from benchmarks.timing import print_table
from selfknow.answering.answers import HOPELESS, Answer
from selfknow.answering.job import Job
from selfknow.answering.options import AnswerOptions, GenerateOptions
from selfknow.chat.replies import final_answer
from selfknow.engines.resumable import with_samples
from selfknow.engines.runner import Row
from selfknow.errors import SelfKnowError
from selfknow.heads.signals import ENTROPY
from selfknow.labels.labelling import read_data
from selfknow.labels.rules import answer_key

MAJORITIES = (1, 3, 5, CANDIDATES)  # of two, the first always wins
WINDOW = 32  # tokens, over which DeepConf averages its confidence
CONSENSUS = 0.95  # the share of the vote at which DeepConf stops
WARM_UPS = ((2, 2), (3, 2), (3, 3), (4, 2), (4, 4))  # its answers, and how many of them are kept
SURE_AT = (0.7, 0.8, 0.9, 0.95)
STOP_BELOW = (None, 0.2)


class Trace(NamedTuple):
    """One response. `scores` and `entropies` have an entry for each token."""

    row: Row
    key: str
    scores: np.ndarray
    entropies: np.ndarray

    @property
    def right(self) -> bool:
        return bool(self.row.record["correct"])


Outcome = tuple[bool, int]  # whether the chosen answer is right, and the tokens written for it
Way = Callable[[Sequence[Trace]], Outcome]


def winner(traces: Sequence[Trace], weights: Sequence[float]) -> tuple[bool, float]:
    """Whether it is right, and its share of the vote. A tie, or no vote, goes to the earliest."""
    votes: Counter[str] = Counter()
    for trace, weight in zip(traces, weights, strict=True):
        if trace.key:
            votes[trace.key] += weight
    if not votes:
        return traces[0].right, 0.0
    [(key, weight)] = votes.most_common(1)
    return next(trace.right for trace in traces if trace.key == key), weight / votes.total()


def majority(traces: Sequence[Trace], count: int) -> Outcome:
    return winner(traces[:count], [1] * count)[0], sum(len(t.scores) for t in traces[:count])


def until_two_agree(traces: Sequence[Trace]) -> Outcome:
    keys = [trace.key for trace in traces]
    repeats = (i + 1 for i, key in enumerate(keys) if key and key in keys[:i])
    return majority(traces, next(repeats, len(traces)))


def window_means(values: np.ndarray) -> np.ndarray:
    size = min(WINDOW, len(values))
    return np.convolve(values, np.ones(size) / size, "valid") if size else np.zeros(1)


def deepconf(traces: Sequence[Trace], warm_up: int, kept: int) -> Outcome:
    """Its online form, with the exponential of minus the entropy as a token's confidence.

    The `warm_up` answers set a floor that `kept` of them stay above. Later ones stop when
    they fall under it. Those that never do vote, each with its lowest confidence.
    """
    groups = [window_means(np.exp(-trace.entropies)) for trace in traces]
    lowest = [group.min() for group in groups]
    floor, tokens, voters = sorted(lowest[:warm_up])[-kept], 0, []
    for i, trace in enumerate(traces):
        tokens += len(trace.scores)
        if i >= warm_up and lowest[i] < floor:
            tokens -= len(groups[i]) - 1 - int((groups[i] < floor).argmax())
        voters += [i] * bool(lowest[i] >= floor)
        if i + 1 >= warm_up:
            right, share = winner([traces[j] for j in voters], [lowest[j] for j in voters])
            if share >= CONSENSUS:
                break
    return right, tokens


def ours(traces: Sequence[Trace], **options: object) -> Outcome:
    settings = AnswerOptions.build(best_of=len(traces), select="vote", **options)
    job, tokens = Job({}, [trace.row for trace in traces], settings, True, False, 1), 0
    while turn := job.next_round():
        for i in turn:
            scores, record = traces[i].scores, traces[i].row.record
            low = np.flatnonzero(scores[:-1] < (settings.stop_below or 0))
            scores = scores[: low[0] + 1] if len(low) else scores
            tokens += len(scores)
            job.candidates[i] = Answer(
                text="" if len(low) else final_answer(record),
                p_correct=float(scores[-1]) if len(scores) else 0.0,
                finish_reason=HOPELESS if len(low) else record["finish_reason"],
                source=str(i),
            )
    return job.best.finish_reason != HOPELESS and traces[int(job.best.source)].right, tokens


@torch.no_grad()
def write_traces(trial: Trial) -> list[list[Trace]]:
    """Those of each question."""
    questions = read_data(trial.options)
    records = with_samples(questions, CANDIDATES)
    examples = trial.examples(records)
    if len(examples.rows) != CANDIDATES * len(questions) or trial.model.sentence_head:
        raise SelfKnowError(
            "It needs questions with gold and no response, and a head that scores no sentences."
        )

    def read(indices: Sequence[int]) -> dict[int, Trace]:
        signals = examples.signals(indices)
        scores = trial.scores_by_step(signals, 1).cpu().numpy()
        entropies, traces = signals.token_confidence[..., ENTROPY].cpu().numpy(), {}
        for place, (i, end) in enumerate(zip(indices, signals.rows.tolist(), strict=True)):
            row = examples.rows[i]
            key = answer_key(
                final_answer(row.record), row.record["task"], row.record.get("choices")
            )
            key *= row.record["finish_reason"] == "stop"
            so_far = np.append(scores[place, 1 : end - 1, 1], scores[place, end - 1, 0])[: end - 1]
            traces[i] = Trace(row, key, so_far, entropies[place, 1:end])
        return traces

    order = sorted(range(len(records)), key=examples.tokens)
    found = {i: t for part in examples.micro_batches(read, order) for i, t in part.items()}
    starts = range(0, len(records), CANDIDATES)
    return [[found[start + i] for i in range(CANDIDATES)] for start in starts]


def compare(questions: Sequence[Sequence[Trace]]) -> Table:
    ways: dict[str, Way] = {}
    for count in MAJORITIES:
        ways[f"Majority of {count}"] = partial(majority, count=count)
    ways["Until two agree"] = until_two_agree
    for warm_up, kept in WARM_UPS:
        name = f"DeepConf, keeping {kept} of a warm-up of {warm_up}"
        ways[name] = partial(deepconf, warm_up=warm_up, kept=kept)
    ways["Our vote of all"] = ours
    for stop_below in STOP_BELOW:
        for sure_at in SURE_AT:
            name = f"sure_at {sure_at}" + f", stop_below {stop_below}" * bool(stop_below)
            ways[name] = partial(ours, sure_at=sure_at, stop_below=stop_below)
    results = {
        name: np.array(list(map(way, questions)), dtype=float).T for name, way in ways.items()
    }
    plain = np.array(
        list(results.values())[: len(MAJORITIES)]
    )  # [counts, right and tokens, questions]
    costs, table = plain[:, 1].sum(axis=1), []
    for name, (right, tokens) in results.items():
        # As many tokens, spent on the two nearest plain majorities by lot.
        equal = np.array([np.interp(tokens.sum(), costs, own) for own in plain[:, 0].T])
        table.append(
            {
                "Way": name,
                "Right": f"{right.mean():.1%}",
                "Tokens": f"{tokens.sum() / costs[-1]:.0%}",
                f"Less the majority of {CANDIDATES}": mean_with_interval(right - plain[-1, 0]),
                "Less a majority at equal tokens": mean_with_interval(right - equal),
            }
        )
    ceiling = np.mean([any(trace.right for trace in traces) for traces in questions])
    return f"{len(questions)} questions, of which {ceiling:.1%} have a right answer", table


if __name__ == "__main__":
    parser = trial_parser(__doc__)
    print_table(*compare(write_traces(Trial(GenerateOptions.build(**vars(parser.parse_args()))))))
