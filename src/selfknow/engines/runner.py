"""Take records through a model: build their prompts, write missing responses, read signals."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor

from selfknow.chat.control_tokens import encode, encode_document
from selfknow.chat.conversation import Conversation
from selfknow.chat.prompts import CONVERSATION_TOKENS, TaskSettings
from selfknow.chat.replies import PLAIN, checked_text, format_asked
from selfknow.chat.thoughts import end_of_thought, join_channels
from selfknow.chat.turns import common_length
from selfknow.data.records import (
    THINKING_ON,
    THOUGHT_CUT_OFF,
    Record,
    context_text,
    is_conversation,
    task_of,
)
from selfknow.engines.chunks import collect_in_chunks, reads_in_chunks
from selfknow.engines.controls import Controls, TokenLogprob
from selfknow.engines.engine import Completion, Engine, ReadingEngine, Request
from selfknow.engines.local import LocalEngine
from selfknow.engines.prompting import (
    is_mistaken_for_thought,
    shows_passage,
    stored_prompt,
    stored_response,
)
from selfknow.errors import SelfKnowError
from selfknow.heads.signals import Signals, SignalSpec
from selfknow.jobs.journal import digest, run_id
from selfknow.jobs.model_versions import weights_version
from selfknow.modeling.alignment import decode, rows_of_sentences
from selfknow.modeling.collect import collect_signals
from selfknow.modeling.config import EXPORT_KEYS
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.memory import padded_batches
from selfknow.modeling.texts import Text
from selfknow.modeling.wrapper import SelfKnowMixin

T = TypeVar("T")
SAMPLE_TEMPERATURE = 0.7  # for the samples after the first, where decoding is greedy
_BATCH_TOKENS = 512  # a batch holds at most batch_size times this many tokens
_EAGER_BYTES = 8e9  # and this much of attention weights, which grow with the square of a length
_INCIDENTAL = {"_name_or_path", "architectures", "selfknow", "transformers_version", *EXPORT_KEYS}


@dataclass
class Row:
    """A record with its prompt tokenised. `key` names what is asked, and how it is decoded.

    Attributes:
        signals: What `Runner.read_ahead` found, until `Runner.run` takes it.
    """

    record: Record
    request: Request
    key: str
    logprobs: list[TokenLogprob] = field(default_factory=list)
    signals: dict[str, Tensor] | None = None

    @property
    def conversation(self) -> Conversation:
        return Conversation.of(self.record)

    @property
    def answered(self) -> bool:
        return self.record.get("response") is not None

    def answer(self, done: Completion) -> None:
        self.logprobs = done.logprobs
        self.record.update(
            response=done.text, response_ids=done.ids, finish_reason=done.finish_reason
        )
        if done.thought_cut_off:
            self.record[THOUGHT_CUT_OFF] = True


class Runner:
    """A model, its tokenizer and a way of asking it.

    Args:
        tasks: Prompts and decoding to use in place of the checkpoint's.
        engine: Writes the responses; by default, `model` does.
        engine_name: The model's name on the server, if `engine` is one.

    Attributes:
        thinking_tasks: In place of `tasks`, for the rows that --thinking-share has marked.
        conversation_tokens: The least budget for a reply in a conversation.
        controls: For every row that it makes.
        chunk_tokens: The most that `read_ahead` reads in a pass; 0 for no limit.
        batch_tokens: The most that a batch may come to hold, unless one row has more.
    """

    def __init__(
        self,
        model: SelfKnowMixin,
        tokenizer: Any,
        *,
        tasks: Mapping[str, TaskSettings] | None = None,
        engine: Engine | None = None,
        engine_name: str = "",
        batch_size: int = 64,
        seed: int = 0,
    ) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.tasks = dict(tasks or {})
        self.thinking_tasks: dict[str, TaskSettings] = {}
        self.engine = engine or LocalEngine(model, tokenizer)
        self.engine_name, self.batch_size, self.seed = engine_name, batch_size, seed
        self.conversation_tokens = CONVERSATION_TOKENS
        self.controls, self.chunk_tokens, self.batch_tokens = Controls(), 0, math.inf

    @property
    def decoder(self) -> Decoder:
        return Decoder(self.model)

    @cached_property
    def identity(self) -> str:
        """Changes with anything about the backbone that would change its outputs."""
        config = {k: v for k, v in self.model.config.to_dict().items() if k not in _INCIDENTAL}
        weights = self.model.weights_source
        files = weights_version(weights.id, weights.revision)
        return digest(files, weights.fingerprint, str(self.model.dtype), config, *weights.adapters)

    def author(self, work: Path) -> str:
        """Changes with whatever writes the responses, which for a server is after every run."""
        if not self.engine_name:
            return self.identity
        weights = self.model.weights_source  # only what is known with no weights loaded
        name = str(Path(weights.id).resolve()) if Path(weights.id).is_dir() else weights.id
        return digest(self.engine_name, name, weights.checksums, run_id(work))

    @cached_property
    def joins_channels(self) -> bool:
        """Whether the head reads another text than the model writes, and so needs its own pass."""
        in_channels = "<|channel|>" in str(self.tokenizer.chat_template)
        return in_channels and self.model.selfknow.released_by_gnosis

    def settings(self, task: str) -> TaskSettings:
        if task not in self.tasks:
            self.tasks[task] = self.model.task_settings(self.tokenizer, task)
        return self.tasks[task]

    def settings_for(self, record: Record) -> TaskSettings:
        """A task's budget is for its own prompt, which keeps replies short. A chat needs more."""
        settings = self.settings(record["task"])
        if record.get(THINKING_ON):
            settings = self.thinking_tasks.get(record["task"], settings)
        if is_conversation(record):
            budget = max(settings.max_new_tokens, self.conversation_tokens)
            return replace(settings, max_new_tokens=budget)
        return settings

    def row(self, record: Record) -> Row:
        """Fill in the record's `task` and `prompt`, and check that it fits the context."""
        default = None if record.get("choices") else self.model.selfknow.default_task
        record["task"] = task_of(record, default)
        settings = self.settings_for(record)
        if record.get("prompt"):
            messages, prompt = None, stored_prompt(self.tokenizer, record)
            if (
                record.get("response") is None
                and context_text(record)
                and not shows_passage(record)
            ):
                raise SelfKnowError(
                    "The row's `prompt` does not hold its passage. Have the prompt built afresh "
                    "with --columns prompt=, or leave the passage out with --columns context=."
                )
        else:
            conversation = Conversation.of(record)
            messages = settings.messages(conversation)
            prompt = record["prompt"] = settings.render(self.tokenizer, messages)
            record["reply_format"] = settings.format_for(conversation)
            if record["reply_format"] == PLAIN == format_asked(prompt):  # it goes without saying
                del record["reply_format"]
        templated = self.tokenizer.chat_template
        prompt_ids = (encode if templated else encode_document)(self.tokenizer, prompt)
        self.decoder.check_fits(prompt_ids)

        sample = record.get("sample") or 0
        if sample and not settings.temperature:
            settings = replace(settings, temperature=SAMPLE_TEMPERATURE)
        asked = (messages, self._template) if messages else prompt_ids
        draw = digest(asked, sample, self.seed) if settings.temperature else "0"
        row = Row(
            record,
            Request(prompt, prompt_ids, settings, int(draw[:7], 16), messages, 0, self.controls),
            digest(prompt_ids, asdict(settings), draw),
        )
        if row.answered:
            own_ids = self._written_ids(record) is not None
            if is_mistaken_for_thought(record, own_prompt=messages is None, own_ids=own_ids):
                record["plain_response"] = True
            self.decoder.check_fits(self.text(row).ids)
        else:
            for stale in ("plain_response", THOUGHT_CUT_OFF):
                record.pop(stale, None)
            row.request = self._within_context(row.request)
        return row

    def rows(self, records: Sequence[Record]) -> list[Row]:
        """`row` for each record. A bad one is named before any work is done."""
        return for_each(self.row, records)

    def text(self, row: Row) -> Text:
        """An answered row's tokens: the very ones that were generated, if they are known."""
        prompt = row.request.prompt_ids
        if self.joins_channels:  # tokenised with its prompt, as the Gnosis authors' scorer does
            joined = join_channels(stored_response(self.model, self.tokenizer, row.record))
            whole = encode_document(self.tokenizer, row.request.prompt + joined)
            return Text(whole, common_length([prompt, whole]), len(whole))
        ids = self._written_ids(row.record)
        if ids is None or row.record.get("plain_response"):
            ids = self.encode(stored_response(self.model, self.tokenizer, row.record))
        whole = prompt + list(ids)
        ends = self.model.end_tokens(self.tokenizer)
        end = self.model.selfknow.turns.response_end(whole, len(prompt), ends)
        return Text(whole[:end], len(prompt), end)

    def _written_ids(self, record: Record) -> list[int] | None:
        ids = record.get("response_ids") or []
        known = ids and min(ids) >= 0 and max(ids) < len(self.tokenizer)
        return ids if known and decode(self.tokenizer, ids) == record["response"] else None

    def batches(self, rows: Sequence[Row]) -> list[list[int]]:
        """Indices, grouped by task and length, so that prefixes are shared and padding is small."""
        kinds = [(row.record["task"], row.answered) for row in rows]
        lengths = [len(self.text(r).ids if r.answered else r.request.prompt_ids) for r in rows]
        places = list(map(self.places, rows, lengths))
        order = sorted(range(len(rows)), key=lambda i: (kinds[i], lengths[i]))
        return [
            batch
            for _, alike in groupby(order, kinds.__getitem__)
            for batch in padded_batches(alike, places.__getitem__, self.batch_size)
        ]

    def places(self, row: Row, length: int) -> float:
        """How many of `batch_size` a row of `length` tokens takes up: one, or more if long."""
        return self.places_for(length, None if row.answered else row.request.settings)

    def places_for(self, length: int, writing: TaskSettings | None) -> float:
        likely = most = length
        if writing:
            likely += writing.max_new_tokens // 4  # seldom all are used
            most += writing.max_new_tokens + writing.answer_tokens
        share = most / self.batch_tokens
        share = max(share, self.decoder.eager_bytes(length) / _EAGER_BYTES)
        return max(likely / _BATCH_TOKENS, self.batch_size * share, 1)

    def close(self) -> None:
        """Stop any processes that the engine has started, which frees their devices."""
        getattr(self.engine, "close", lambda: None)()

    def take_turns(self, chunk_tokens: int, batch_tokens: int) -> None:
        """Keep each pass short and each batch small, as a server needs."""
        self.chunk_tokens, self.batch_tokens = chunk_tokens, batch_tokens
        self.engine = LocalEngine(self.model, self.tokenizer, chunk_tokens)

    def read_ahead(self, rows: Sequence[Row], spec: SignalSpec) -> Iterator[None]:
        """Read answered rows for `run` with pauses, if that is slow: in vLLM, or a long one."""
        if isinstance(self.engine, ReadingEngine):
            for step in self.engine.read(list(map(self.text, rows)), spec):
                for i, signals in step.items():
                    rows[i].signals = signals
                yield
        elif len(rows) == 1:
            text, chunk = self.text(rows[0]), self.chunk_tokens
            if 0 < chunk < text.end and reads_in_chunks(self.decoder, spec, text.end):
                rows[0].signals = yield from collect_in_chunks(self.decoder, text, spec, chunk)

    def map(self, compute: Callable[[list[Row]], Iterable[T]], rows: Sequence[Row]) -> list[T]:
        """`compute` of each of the `batches`, with the results in the order of `rows`."""
        results: dict[int, T] = {}
        for batch in self.batches(rows):
            results.update(zip(batch, compute([rows[i] for i in batch]), strict=True))
        return [results[i] for i in range(len(rows))]

    def run(self, rows: Sequence[Row], spec: SignalSpec | None) -> Signals | None:
        """Answer the rows that have no response yet, and give every row's signals."""
        kept = {i: row.signals for i, row in enumerate(rows) if row.signals}
        for row in rows:
            row.signals = None
        if unanswered := [i for i, row in enumerate(rows) if not row.answered]:
            for place, done in self._finished([rows[i].request for i in unanswered], spec):
                rows[unanswered[place]].answer(done)
                if done.signals is not None:
                    kept[unanswered[place]] = done.signals
        if spec is None:
            return None

        def read(batch: list[Row]) -> list[dict[str, Tensor]]:
            texts = list(map(self.text, batch))
            if isinstance(self.engine, ReadingEngine):
                found = {i: s for step in self.engine.read(texts, spec) for i, s in step.items()}
                return [found[i] for i in range(len(texts))]
            return collect_signals(self.model, texts, spec).unbind()

        missing = {i: row for i, row in enumerate(rows) if i not in kept}
        kept.update(zip(missing, self.map(read, list(missing.values())), strict=True))
        for i, row in enumerate(rows if spec.sentences else ()):
            kept[i]["sentences"] = self.sentence_rows(row).to(kept[i]["rows"].device)
        return Signals.stack(spec, [kept[i] for i in range(len(rows))])

    def sentence_rows(self, row: Row) -> Tensor:
        """An answered row's part of `Signals.sentences`."""
        text, answer = self.text(row), checked_text(row.record)
        return rows_of_sentences(self.tokenizer, text.ids[text.start : text.end], answer)

    def complete(self, requests: Sequence[Request]) -> list[Completion]:
        done = dict(self._finished(requests, None))
        return [done[i] for i in range(len(requests))]

    def stream(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> Iterator[dict[int, Completion]]:
        """`Engine.stream`, with a second stage for responses whose budget ended mid-thought."""
        second: dict[int, Request] = {}
        for step in self.engine.stream(requests, spec):
            for i, done in step.items():
                if request := self._second_stage(requests[i], done):
                    second[i] = request
            yield {i: done for i, done in step.items() if i not in second}
        places = list(second)
        for step in self.engine.stream(list(second.values())) if second else ():
            whole = {}
            for k, rest in step.items():
                i = places[k]
                ids = second[i].prompt_ids[len(requests[i].prompt_ids) :] + rest.ids
                text = decode(self.tokenizer, ids) if rest.finish_reason else ""
                whole[i] = Completion(text, ids, rest.finish_reason, thought_cut_off=True)
            yield whole
            for k, rest in step.items():  # the caller may have ended it
                rest.finish_reason = whole[places[k]].finish_reason

    def _finished(
        self, requests: Sequence[Request], spec: SignalSpec | None
    ) -> Iterator[tuple[int, Completion]]:
        for step in self.stream(requests, None if self.joins_channels else spec):
            yield from ((i, done) for i, done in step.items() if done.finish_reason)

    def _second_stage(self, request: Request, done: Completion) -> Request | None:
        """What to ask next, if the budget ended inside a thinking block and allows an answer."""
        closing = end_of_thought(request.prompt, done.text)
        if done.finish_reason != "length" or not request.settings.answer_tokens or not closing:
            return None
        ids = request.prompt_ids + done.ids + self.encode(closing)
        if len(ids) >= self.decoder.context:
            return None
        settings = replace(request.settings, max_new_tokens=request.settings.answer_tokens)
        prompt = request.prompt + done.text + closing
        second = Request(prompt, ids, settings, request.seed + 1, controls=request.controls)
        return self._within_context(second)

    def encode(self, text: str) -> list[int]:
        """A templated prompt holds its special tokens already, so none is added."""
        return encode(self.tokenizer, text)

    @cached_property
    def _template(self) -> str:
        return digest(self.tokenizer.chat_template)

    def _within_context(self, request: Request) -> Request:
        """A response that reaches the context's end stops there, marked as cut off."""
        context = self.decoder.context
        room = context - len(request.prompt_ids)
        if room < 1:
            raise SelfKnowError(f"The prompt fills the model's context of {context} tokens.")
        if room >= request.settings.max_new_tokens:
            return request
        return replace(request, settings=replace(request.settings, max_new_tokens=room))


def for_each(prepare: Callable[[Record], T], records: Sequence[Record]) -> list[T]:
    """`prepare` of each record. The error of a bad one says which it is."""
    prepared = []
    for number, record in enumerate(records, start=1):
        try:
            prepared.append(prepare(record))
        except SelfKnowError as error:
            if len(records) == 1:
                raise
            name = f" (id {record['id']})" if "id" in record else ""
            raise SelfKnowError(f"Row {number}{name}: {error}") from error
    return prepared
