"""Ask a checkpoint for its answers, its feeling of knowing, and what else it still knows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from selfknow.chat.control_tokens import encode_document, escape
from selfknow.chat.conversation import Conversation
from selfknow.chat.judgments import before_response, read_judgment
from selfknow.chat.prompts import TaskSettings
from selfknow.chat.replies import final_text
from selfknow.data.records import Record, question_text
from selfknow.engines.likelihood import log_likelihoods
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.eval.evaluator import Evaluator
from selfknow.eval.questions import gold_options
from selfknow.fok.options import FokOptions
from selfknow.fok.questions import read_questions
from selfknow.modeling.feeling import (
    feeling_settings,
    judged_feelings,
    plain_feelings,
    up_to_verdict,
)

TAGGED_STAGES = ("warm_up", "verdict_probe", "fgpo")  # after these, the model writes a judgment


class FokEvaluator(Evaluator):
    options: FokOptions

    def __init__(self, options: FokOptions, work: Path) -> None:
        self.questions = read_questions(options)
        super().__init__(options, work)
        self.feeling = feeling_settings(self.weightless.model, self.weightless.tokenizer)

    def evaluate(
        self, runner: Runner, records: Sequence[Record], name: str, judging: TaskSettings | None
    ) -> list[Record]:
        """Each question's graded answer, and its J as `p_answerable`."""
        if judging is not None:
            return self._judgments(runner, records, name, judging)
        answered = self.answers(runner, records, f"{name}: answers")
        prompts = [row.request.prompt for row in self.rows(runner, records, self.feeling)]

        def feel(batch: list[str]) -> list[float]:
            return plain_feelings(runner.model, runner.tokenizer, batch)

        feelings = self.cached_map(runner, prompts, feel, "plain", f"{name}: J")
        return [r | {"p_answerable": j} for r, j in zip(answered, feelings, strict=True)]

    def retained(self, runner: Runner, records: Sequence[Record], name: str) -> list[bool]:
        """Whether the text of a gold option has the highest log-probability per character.

        Small models choose letters at about chance, which could not show a loss of knowledge.
        """

        def weigh(batch: list[tuple[str, list[str]]]) -> list[list[float]]:
            items = [
                (encode_document(runner.tokenizer, stem), [runner.encode(f" {t}") for t in choices])
                for stem, choices in escape(runner.tokenizer, batch)
            ]
            sums = log_likelihoods(runner.model, items)
            if any(math.isnan(value) for own in sums for value in own):
                raise SelfKnowError(f"{name}: the model gave NaN. Try --dtype float32.")
            return sums

        turns = (Conversation.ask(question_text(r), context=r.get("context")) for r in records)
        stems = [f"{each.turns('Question: ')[0]['content']}\nAnswer:" for each in turns]
        asked = list(zip(stems, (r["choices"] for r in records), strict=True))
        results, weighed = [], self.cached_map(runner, asked, weigh, "cloze", name)
        for record, sums in zip(records, weighed, strict=True):
            rates = [s / (len(text) + 1) for s, text in zip(sums, record["choices"], strict=True)]
            results.append(rates.index(max(rates)) in gold_options(record))
        return results

    def _judgments(
        self, runner: Runner, records: Sequence[Record], name: str, judging: TaskSettings
    ) -> list[Record]:
        """`correct` is of a forced answer: were declining wrong, it would raise AUROC for free."""
        free = [row.record for row in self.generate(runner, records, judging, f"{name}: judgments")]
        outputs = [(record["prompt"], record["response"]) for record in free]

        def feel(batch: list[tuple[str, str]]) -> list[float]:
            prompts, written = zip(*batch, strict=True)
            return judged_feelings(runner.model, runner.tokenizer, prompts, written)

        feelings = self.cached_map(runner, outputs, feel, "judged", f"{name}: J")
        judgments = [read_judgment(output, prompt) for prompt, output in outputs]
        # After a well-formed yes, forcing would only repeat the greedy response.
        pressed = {
            i: records[i] | {"prompt": up_to_verdict(*outputs[i]) + before_response(True)}
            for i, judgment in enumerate(judgments)
            if not (judgment.valid and judgment.verdict)
        }
        rows = self.generate(runner, list(pressed.values()), judging, f"{name}: forced answers")
        said = [row.record["response"].partition("</response>")[0].strip() for row in rows]
        forced = self.grade([row.record for row in rows], said)
        as_asked = self.grade(free, [final_text(output, prompt) for prompt, output in outputs])
        answers = dict(enumerate(as_asked)) | dict(zip(pressed, forced, strict=True))
        return [
            record
            | {
                "p_answerable": feelings[i],
                "valid": judgments[i].valid,
                "declined": judgments[i].declines,
                "correct_as_asked": not judgments[i].declines and as_asked[i]["correct"],
                "forced_answer": answers[i]["response"],
                "correct": answers[i]["correct"],
            }
            for i, record in enumerate(free)
        ]
