"""Ask one checkpoint of a model for its answers, and for its feeling of knowing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from selfknow.chat.judgments import before_response, read_judgment
from selfknow.chat.prompts import TaskSettings
from selfknow.chat.replies import final_text
from selfknow.data.records import Record
from selfknow.engines.resumable import run_job
from selfknow.engines.runner import Runner
from selfknow.eval.evaluator import Evaluator
from selfknow.fok.options import FokOptions
from selfknow.fok.questions import Questions
from selfknow.modeling.feeling import judged_feelings, plain_feelings, up_to_verdict

TAGGED_STAGES = ("warm_up", "fgpo")  # after these, the model writes a judgment


@dataclass(frozen=True)
class FokEvaluator(Evaluator):
    options: FokOptions
    questions: Questions
    feeling: TaskSettings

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

        feelings = self.each(runner, prompts, feel, "plain", f"{name}: J")
        return [r | {"p_answerable": j} for r, j in zip(answered, feelings, strict=True)]

    def _judgments(
        self, runner: Runner, records: Sequence[Record], name: str, judging: TaskSettings
    ) -> list[Record]:
        """`correct` is of a forced answer: were declining wrong, it would raise AUROC for free."""
        rows = self.rows(runner, records, judging)
        run_job(runner, rows, self.work, None, f"{name}: judgments")
        free = [row.record for row in rows]
        outputs = [(record["prompt"], record["response"]) for record in free]

        def feel(batch: list[tuple[str, str]]) -> list[float]:
            prompts, written = zip(*batch, strict=True)
            return judged_feelings(runner.model, runner.tokenizer, prompts, written)

        feelings = self.each(runner, outputs, feel, "judged", f"{name}: J")
        judgments = [read_judgment(output, prompt) for prompt, output in outputs]
        # After a well-formed yes, forcing would only repeat the greedy response.
        pressed = {
            i: records[i] | {"prompt": up_to_verdict(*outputs[i]) + before_response(True)}
            for i, judgment in enumerate(judgments)
            if not (judgment.valid and judgment.verdict)
        }
        forced = self._force(runner, list(pressed.values()), judging, f"{name}: forced answers")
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

    def _force(
        self, runner: Runner, records: Sequence[Record], judging: TaskSettings, description: str
    ) -> list[Record]:
        rows = self.rows(runner, records, judging)
        run_job(runner, rows, self.work, None, description)
        said = [row.record["response"].partition("</response>")[0].strip() for row in rows]
        return self.grade([row.record for row in rows], said)
