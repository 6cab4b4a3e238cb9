"""Accuracy against tokens, if a thought is ended once its score is high and steady.

    python -m benchmarks.thinking --model HEAD --data FILE --task trivia --limit N --work-dir WORK

Each question is answered without thinking and with it. Where the rule ends a thought, the model
answers again from there. It resumes from WORK.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from benchmarks.acting import Table, Trial, mean_with_interval, trial_parser
from benchmarks.timing import print_table
from selfknow.answering.options import GenerateOptions
from selfknow.chat.thoughts import end_of_thought
from selfknow.data.records import Record
from selfknow.engines.runner import Row
from selfknow.engines.setup import override_tasks
from selfknow.errors import SelfKnowError
from selfknow.labels.labelling import read_data
from selfknow.modeling.alignment import decode
from selfknow.train.examples import Examples

EVERY = 16  # tokens between two looks at the score
STEADY = 3  # looks in a row that must be high


@torch.no_grad()
def steady_scores(trial: Trial, examples: Examples) -> list[dict[int, float]]:
    """For each response, the least of the last few looks, by the tokens written."""

    def read(indices: Sequence[int]) -> dict[int, dict[int, float]]:
        scores = trial.scores_by_step(examples.signals(indices), EVERY)[..., 1].tolist()
        return {
            i: {  # the first row of the signals is the prompt's
                looks * EVERY - 1: min(own[looks - STEADY : looks])
                for looks in range(STEADY, examples.response_length(i) // EVERY + 1)
            }
            for i, own in zip(indices, scores, strict=True)
        }

    order = sorted(range(len(examples.rows)), key=examples.tokens)
    found = {i: s for part in examples.micro_batches(read, order) for i, s in part.items()}
    return [found[i] for i in range(len(order))]


def closed(trial: Trial, row: Row, tokens: int) -> Record | None:
    """The question, with its thought so far closed in the prompt. None if that was over."""
    prompt = row.request.prompt
    thought = decode(trial.runner.tokenizer, row.record["response_ids"][:tokens])
    if closing := end_of_thought(prompt, thought):
        asked = ("task", "question", "messages", "choices", "context", "answers", "answerable")
        kept = {name: row.record[name] for name in asked if name in row.record}
        return kept | {"prompt": prompt + thought + closing}
    return None


def outcomes(examples: Examples) -> np.ndarray:
    """[2, rows]: whether each is right, and its tokens."""
    tokens = list(map(examples.response_length, range(len(examples.rows))))
    return np.stack([examples.labels.numpy(), tokens])


def compare(trial: Trial, levels: Sequence[float]) -> Table:
    def answered(records: list[Record], **prompting: object) -> Examples:
        override_tasks(trial.runner, replace(trial.options, **prompting))
        examples = trial.examples(records)
        if len(examples.rows) != len(records):
            raise SelfKnowError("Every question needs a gold answer.")
        return examples

    off = outcomes(answered(read_data(trial.options), thinking=False))
    whole = answered(read_data(trial.options), thinking=True)
    on, scores = outcomes(whole), steady_scores(trial, whole)
    budget = whole.rows[0].request.settings.answer_tokens  # as after a thought that is cut off
    ways = {"Thinking off": (off, ""), "The whole thought": (on, "")}
    for level in levels:
        cuts = [next((n for n, p in own.items() if p >= level), 0) for own in scores]
        records = {i: r for i, n in enumerate(cuts) if n and (r := closed(trial, whole.rows[i], n))}
        result, ended, unfinished = on.copy(), list(records), 0
        if ended:
            again = answered(list(records.values()), max_new_tokens=budget, answer_tokens=0)
            result[:, ended] = outcomes(again)
            for i, row in zip(ended, again.rows, strict=True):
                result[1, i] += len(row.request.prompt_ids) - len(whole.rows[i].request.prompt_ids)
                unfinished += row.record["finish_reason"] == "length"
        ways[f"Ended at {level}"] = result, f"{len(ended)} ({unfinished})"
    table = []
    for name, ((right, tokens), ended) in ways.items():
        share = (tokens.sum() - off[1].sum()) / (on[1].sum() - off[1].sum())
        by_lot = share * on[0] + (1 - share) * off[0]
        table.append(
            {
                "Way": name,
                "Thoughts ended (answers cut off)": ended,
                "Right": f"{right.mean():.1%}",
                "Tokens": f"{tokens.sum() / on[1].sum():.0%}",
                "Less the whole thought": mean_with_interval(right - on[0]),
                "Less thinking by lot, at equal tokens": mean_with_interval(right - by_lot),
            }
        )
    return f"{len(scores)} questions, at {on[1].mean():.0f} tokens each with thinking", table


if __name__ == "__main__":
    parser = trial_parser(__doc__)
    parser.add_argument("--levels", type=float, nargs="+", default=[0.8], help="that count as high")
    flags = vars(parser.parse_args())
    levels = flags.pop("levels")
    print_table(*compare(Trial(GenerateOptions.build(**flags)), levels))
