"""Label responses that have no gold: by other samples, a stronger model's answer, or a judge."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from selfknow.answering.escalation import Escalator, Reply, open_escalator
from selfknow.chat.conversation import Conversation
from selfknow.chat.segments import sentence_spans
from selfknow.data.records import Record, is_conversation, question_key
from selfknow.engines.auxiliary import Chat, check_auxiliary, open_auxiliary
from selfknow.engines.resumable import run_job, spooled_rows
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.jobs.journal import Journal, digest
from selfknow.jobs.model_versions import auxiliary_version
from selfknow.jobs.progress import progress
from selfknow.labels.agreement import (
    AUTO,
    MATCH,
    NLI,
    Agreement,
    Case,
    Claim,
    consistencies,
    judged,
    open_agreement,
)
from selfknow.labels.judge import Judge, prompt_without_gold
from selfknow.labels.rules import Grader, answer_key, is_gradable
from selfknow.labels.rules.builtin import graded_text
from selfknow.labels.rules.declining import declines
from selfknow.labels.rules.questions import echoes_question, question_and_passage
from selfknow.labels.sources import GOLD_FREE, LABEL_SOURCE, SOFT_LABEL
from selfknow.train.options import TrainOptions

log = logging.getLogger("selfknow")
_CHUNK = 64  # rows between saves
_TRIAL = "Is the sky blue? Reply yes or no."
_TERSELY = "\n\nGive the answer alone, with no explanation."
_YES_OR_NO = re.compile(r"(?i)\W*(?:is|are|was|were|do|does|did|can|could|has|have|will|should)\b")
_OF_A_RESPONSE = ("response", "response_ids", "finish_reason", "plain_response", "spans")


def lacks_gold(record: Record) -> bool:
    labelled = record.get("correct") is not None and record.get("response") is not None
    return not (labelled or is_gradable(record))


def choose_labels(options: TrainOptions, records: Sequence[Record]) -> TrainOptions:
    """The options, with `labels` settled."""
    lacking = sum(map(lacks_gold, records)) * (options.grader is None)
    implied: Any = "gold"
    if options.reference_model is not None:
        implied = "reference"
    elif lacking == len(records) and not any(r.get("correct") is not None for r in records):
        implied = "consistency" if options.judge is None else "judge"
    labels = options.labels or implied
    check_label_flags(options, labels)
    if labels != "gold":
        log.warning(
            "%d of the %d rows have no gold answer, so they are labelled by %s. The columns: %s.",
            *(lacking, len(records), GOLD_FREE[labels], ", ".join(records[0])),
        )
    elif 0 < lacking < len(records):
        log.warning("%d rows have no gold answer. With --labels they would count too.", lacking)
    return replace(options, labels=labels)


def check_label_flags(options: TrainOptions, labels: str) -> None:
    if (labels == "reference") != (options.reference_model is not None):
        raise SelfKnowError("--labels reference and --reference-model go together.")
    if options.reference_endpoint is not None and options.reference_model is None:
        raise SelfKnowError("--reference-endpoint needs --reference-model, the model's name there.")
    if labels == "judge" and options.judge is None:
        raise SelfKnowError("--labels judge needs --judge, the model that judges.")
    if labels != "gold" and options.grader is not None:
        raise SelfKnowError(f"Give --grader or --labels {labels}, not both.")


def without_overruled(records: Sequence[Record]) -> list[Record]:
    """Less the rows that lack gold, where another row of their question has gold or a label."""
    known = {question_key(record) for record in records if not lacks_gold(record)}
    kept = [r for r in records if not (lacks_gold(r) and question_key(r) in known)]
    if lost := len(records) - len(kept):
        log.warning("%d of those are left out, since their question has a real label.", lost)
    return kept


class GoldFreeLabeller:
    """Made before long work starts, it refuses a reference or a judge that does not answer."""

    def __init__(self, options: TrainOptions, grader: Grader | None) -> None:
        self._options = options
        check_auxiliary(options, "agreement", AUTO, MATCH, NLI)
        if isinstance(grader, Judge) and options.labels == "judge":
            self._judge: Chat = grader.chat
            _try_chat("judge", self._judge)
        elif options.reference_endpoint is not None:
            _try_reference(self._reference())
        elif options.reference_model is not None:
            check_auxiliary(options, "reference_model")

    def label(self, runner: Runner, rows: Sequence[Row], work: Path) -> None:
        """Give those that lack gold a soft label, and `correct` by it. A failure leaves it out."""
        rows = [row for row in rows if lacks_gold(row.record)]
        records, labels = [row.record for row in rows], str(self._options.labels)
        if not rows:
            return
        if labels == "consistency":
            others = _other_samples(runner, rows, self._options.references, work)
            found = processes.on_first(lambda: self._agreement(records, others, work))
        else:
            by_model = self._by_judge if labels == "judge" else self._by_reference
            found = processes.on_first(lambda: by_model(records, work))
        for record, soft in zip(records, found, strict=True):
            if soft is not None:
                given = {SOFT_LABEL: soft, LABEL_SOURCE: GOLD_FREE[labels]}
                record.update(given)
            record["correct"] = None if soft is None else soft >= 0.5
        right, failed = sum(bool(r.get("correct")) for r in records), found.count(None)
        log.log(
            logging.WARNING if failed else logging.INFO,
            "By %s: %d right, %d wrong, and %d left out for want of a label.",
            *(GOLD_FREE[labels], right, len(records) - right - failed, failed),
        )

    def _agreement(
        self, records: Sequence[Record], others: Sequence[list[str]], work: Path
    ) -> list[float | None]:
        """The share of `others` that agree with each response, over its sentences."""
        agreement, found = self._open_agreement(work), list[float | None]()
        for start in progress(range(0, len(records), _CHUNK), "Comparing", unit="batch", delay=3):
            chunk = list(zip(records[start : start + _CHUNK], others[start:], strict=False))
            cases = [Case.of(record, _claims(record), texts) for record, texts in chunk]
            for (record, texts), shares in zip(chunk, consistencies(agreement, cases), strict=True):
                if _gives_no_answer(record):
                    found.append(0.0)
                elif shares.failures or not any(texts):  # a part would flatter it: twins never fail
                    found.append(None)
                else:
                    mean = fmean(share or 0.0 for share in shares.values)
                    found.append(mean * sum(map(bool, texts)) / len(texts))
        return found

    def _open_agreement(self, work: Path) -> Agreement:
        options, name = self._options, self._options.agreement
        if name in (AUTO, MATCH, NLI):
            memory = Journal(work, f"agreement-{digest(options.nli_model)[:12]}")
            return open_agreement(options, memory)
        version = auxiliary_version(name, options.agreement_endpoint, work)
        chat, journal = open_auxiliary(options, "agreement"), Journal(work, f"said-{version[:12]}")

        def ask(claims: list[Claim]) -> list[object]:
            failure = SelfKnowError(f"{name} gave no verdict.")
            return [failure if said is None else said for said in judged(chat, claims)]

        def remembered(claims: list[Claim]) -> list[float | None]:
            _remember(ask, claims, journal, partial(_try_chat, "agreement model", chat))
            return [journal.get(digest(claim)) for claim in claims]

        return remembered

    def _by_reference(self, records: Sequence[Record], work: Path) -> list[float | None]:
        name, endpoint = str(self._options.reference_model), self._options.reference_endpoint
        journal = Journal(work, f"reference-{auxiliary_version(name, endpoint, work)[:12]}")
        asked = [_for_reference(record, served=endpoint is not None) for record in records]
        if any(digest(each) not in journal for each in asked):
            reference = self._reference()

            def answer(chunk: list[Record]) -> list[str | SelfKnowError]:
                return [
                    reply.text * (reply.finish_reason == "stop")
                    if isinstance(reply, Reply)
                    else reply
                    for reply in reference.answer(chunk)
                ]

            _remember(answer, asked, journal, partial(_try_reference, reference))
        texts = [journal.get(digest(each)) or "" for each in asked]
        usable = [[t] * _can_stand_in(t, r) for r, t in zip(records, texts, strict=True)]
        return self._agreement(records, usable, work)

    def _by_judge(self, records: Sequence[Record], work: Path) -> list[float | None]:
        name, endpoint = str(self._options.judge), self._options.judge_endpoint
        journal = Journal(work, f"opinions-{auxiliary_version(name, endpoint, work)[:12]}")
        prompts = [None if _gives_no_answer(r) else prompt_without_gold(r) for r in records]
        trial = partial(_try_chat, "judge", self._judge)
        _remember(self._judge.p_yes, list(filter(None, prompts)), journal, trial)
        return [journal.get(digest(prompt)) if prompt else 0.0 for prompt in prompts]

    def _reference(self) -> Escalator:
        options = self._options
        name = str(options.reference_model)
        return open_escalator(name, options.reference_endpoint, options.device, options.dtype)


def _for_reference(record: Record, served: bool) -> Record:
    """Under no prompt of ours a model answers in prose, in which a wrong name may turn up too."""
    conversation = Conversation.of(record)
    is_short = record["task"] == "trivia" and len(_claims(record)) < 2
    if not (is_short and (served or is_conversation(record))):
        return conversation.record()
    *earlier, last = conversation.turns()
    return {"messages": [*earlier, {**last, "content": last["content"] + _TERSELY}]}


def _can_stand_in(reference: str, record: Record) -> bool:
    """One that gives no answer says nothing of the model's, unless a passage lacks it."""
    if declines(reference):
        return bool(question_and_passage(record)[1])
    return bool(answer_key(reference, record["task"], record.get("choices")))


def _try_chat(role: str, chat: Chat) -> None:
    if isinstance(reply := chat.reply([_TRIAL], 4)[0], SelfKnowError):
        raise _unreachable(role, reply)


def _try_reference(reference: Escalator) -> None:
    if isinstance(reply := reference.answer([{"question": _TRIAL}], 16)[0], SelfKnowError):
        raise _unreachable("reference", reply)


def _unreachable(role: str, cause: SelfKnowError) -> SelfKnowError:
    return SelfKnowError(
        f"The {role} does not answer. {cause} Finished rows are kept, and the same command resumes."
    )


def _remember(
    ask: Callable[..., Sequence[object]],
    items: Sequence[object],
    journal: Journal,
    trial: Callable[[], None],
) -> None:
    """Keep what `ask` gives for each new item. After a failure, `trial` raises if it is gone."""
    new = list({digest(item): item for item in items if digest(item) not in journal}.items())
    for start in progress(range(0, len(new), _CHUNK), "Labelling", unit="batch", delay=3):
        keys, chunk = zip(*new[start : start + _CHUNK], strict=True)
        replies = dict(zip(keys, ask(list(chunk)), strict=True))
        journal.add({key: r for key, r in replies.items() if not isinstance(r, Exception)})
        if errors := [reply for reply in replies.values() if isinstance(reply, Exception)]:
            trial()
            log.warning("%d labels failed. The first: %s", len(errors), errors[0])


def _other_samples(runner: Runner, rows: Sequence[Row], count: int, work: Path) -> list[list[str]]:
    """`count` more answers to each row's prompt. Rows with one prompt share them."""
    wanted: dict[str, Record] = {}
    keys = []
    for row in rows:
        dropped = (*_OF_A_RESPONSE, *["prompt"] * (row.request.messages is not None))
        asked = {name: value for name, value in row.record.items() if name not in dropped}
        prompt, own = digest(row.request.prompt), row.record.get("sample") or 0
        draws = [sample for sample in range(1, count + 2) if sample != own][:count]
        keys.append([f"{prompt} {sample}" for sample in draws])
        wanted |= {key: asked | {"sample": n} for key, n in zip(keys[-1], draws, strict=True)}
    drawn = spooled_rows(runner, list(wanted.values()))
    run_job(runner, drawn, work, None, "Sampling other answers")
    texts = dict(zip(wanted, (graded_text(row.record) for row in drawn), strict=True))
    return [[texts[key] for key in own] for own in keys]


def _claims(record: Record) -> list[str]:
    """A worked solution stands or falls by its result, so only prose is cut into sentences."""
    text = graded_text(record)
    spans = sentence_spans(text) if record["task"] == "trivia" else []
    return [] if _gives_no_answer(record) else [text[a:b] for a, b in spans] or [text]


def _gives_no_answer(record: Record) -> bool:
    """However steadily a model does this, it is not right. With a passage, declining may be."""
    text, (question, passage) = graded_text(record), question_and_passage(record)
    if not text or passage or record["task"] != "trivia":
        return not text
    offers = " or " in question or _YES_OR_NO.match(question)  # then its own words may answer it
    return declines(text, question) or (not offers and echoes_question(question, text))
