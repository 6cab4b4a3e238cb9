"""How a task's questions are put to the model, and how its answers are decoded.

A head is calibrated for one way of asking, so these settings are stored in its checkpoint.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from jinja2 import TemplateError  # torch requires it

from selfknow.chat.control_tokens import escape_message
from selfknow.chat.conversation import Conversation, Message
from selfknow.chat.judgments import before_response, before_verdict, recollection
from selfknow.chat.replies import FORMATS, PLAIN, SENTENCES, VERDICT, format_asked
from selfknow.chat.templates import as_template_reads
from selfknow.chat.thoughts import WAYS_OUT_OF_THOUGHT
from selfknow.chat.turns import TurnMarks, common_length
from selfknow.errors import SelfKnowError

# Some templates print the date. With the real one, a score would move from day to day.
_TEMPLATE_DATE = datetime(2026, 1, 1).strftime
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")

CONVERSATION_TOKENS = 512  # the least budget for a reply in a conversation
GNOSIS_SYSTEM_PROMPTS = {
    "math": r"Please reason step by step, and put your final answer within \boxed{}.",
    "trivia": r"This is a trivia question. Put your final answer within \boxed{}.",
    "choice": (
        "You are solving multiple-choice questions. Please reason step by step, and put your "
        r"final answer with only the choice letter within \boxed{}."
    ),
}


@dataclass(frozen=True)
class TaskSettings:
    """One task's prompt and decoding.

    Attributes:
        system_prompt: The system turn; None leaves it to the chat template.
        examples: Pairs of question and answer, shown as earlier turns.
        template_kwargs: Passed to the chat template, such as `enable_thinking`.
        max_new_tokens: The budget for a response.
        answer_tokens: If that budget ends inside a thinking block, the block is closed and this
            many more tokens are allowed. 0 turns the second stage off.
        temperature: 0 is greedy.
        instruction: Goes before the question, in the same turn.
        prefill: Follows the templated prompt, as if the model had written it.
        reply_format: How the reply is read: as plain text, FoK's verdict or RLMF's sentences.
    """

    system_prompt: str | None = None
    examples: list[list[str]] = field(default_factory=list)
    template_kwargs: dict[str, Any] = field(default_factory=dict)
    max_new_tokens: int = 512
    answer_tokens: int = 0
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    instruction: str = ""
    prefill: str = ""
    reply_format: str = PLAIN

    def __post_init__(self) -> None:
        counts = self.max_new_tokens, self.answer_tokens, self.top_k
        rules = {
            "max_new_tokens, answer_tokens and top_k must be whole numbers": all(
                isinstance(count, int) for count in counts
            ),
            "max_new_tokens must be at least 1": self.max_new_tokens >= 1,
            "answer_tokens cannot be negative": self.answer_tokens >= 0,
            "temperature cannot be negative": self.temperature >= 0,
            "top_p must be above 0 and at most 1": 0 < self.top_p <= 1,
            "min_p must be from 0 to 1": 0 <= self.min_p <= 1,
            "top_k cannot be negative": self.top_k >= 0,
            f"reply_format must be one of {', '.join(FORMATS)}": self.reply_format in FORMATS,
            "each of examples must be a question and its answer": all(
                not isinstance(pair, str) and len(pair) == 2 for pair in self.examples
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                raise SelfKnowError(f"{rule}.")

    def changed(self, **values: Any) -> TaskSettings:
        """With these values. A new prompt that names no `reply_format` gets the one it asks for.

        Files of format version 1 have none, and are migrated by this.
        """
        new = replace(self, **values)
        if "reply_format" in values or values.keys().isdisjoint({"system_prompt", "instruction"}):
            return new
        return replace(new, reply_format=format_asked(f"{new.system_prompt} {new.instruction}"))

    def messages(self, conversation: Conversation) -> list[Message]:
        """A bare question gets this prompt. Any other conversation stays as it is given."""
        if not conversation.is_bare:
            return conversation.turns()
        turns = [("system", self.system_prompt)] if self.system_prompt else []
        for asked, answered in self.examples:
            turns += [("user", asked), ("assistant", answered)]
        turns.append(("user", conversation.turns(self.instruction)[0]["content"]))
        return [{"role": role, "content": content} for role, content in turns]

    def format_for(self, conversation: Conversation) -> str:
        """How the reply to `messages` is read. What a user's turn says has no part in that."""
        system = (m["content"] for m in conversation.messages if m["role"] == "system")
        return self.reply_format if conversation.is_bare else format_asked(" ".join(system))

    def render(
        self,
        tokenizer: Any,
        messages: Sequence[Message],
        *,
        ask: bool = True,
        date: Callable[[str], str] = _TEMPLATE_DATE,
    ) -> str:
        """The templated text, for `control_tokens.encode`: what the messages say is escaped.

        `date` spells the date, in a format of the template's.
        """
        if not tokenizer.chat_template:
            raise SelfKnowError(
                f"The tokenizer of {tokenizer.name_or_path} has no chat template. Use an "
                "instruction-tuned model, or give each record its own `prompt`."
            )
        turns = [escape_message(tokenizer, message) for message in messages]
        if "<think>" in self.instruction:  # it is ours, though it stands in the user's turn
            escaped = escape_message(tokenizer, {"content": self.instruction})["content"]
            turns[-1]["content"] = turns[-1]["content"].replace(escaped, self.instruction, 1)
        template = _TODAY.sub(lambda call: json.dumps(date(call[2])), tokenizer.get_chat_template())
        kwargs = {"chat_template": template, **self.template_kwargs}
        turns = as_template_reads(tokenizer, turns)
        try:
            text = tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=ask, **kwargs
            )
        except TemplateError as error:
            raise SelfKnowError(
                f"The chat template of {tokenizer.name_or_path} refuses the prompt: {error}."
            ) from error
        return text + self.prefill if ask else text


_DIRECT = {"enable_thinking": False, "reasoning_effort": "low"}
_DEFAULTS = {
    # Worked examples keep a small model from echoing the question or writing an essay.
    "trivia": TaskSettings(
        system_prompt="You are a trivia expert. Answer each question briefly.",
        examples=[
            ["Which planet is known as the Red Planet?", "The answer is Mars."],
            ["Who painted The Starry Night?", "The answer is Vincent van Gogh."],
            [
                "In 1912, which liner sank on her first voyage after hitting an iceberg?",
                "The answer is The Titanic.",
            ],
        ],
        template_kwargs=_DIRECT,
        max_new_tokens=32,
    ),
    "math": TaskSettings(GNOSIS_SYSTEM_PROMPTS["math"], template_kwargs=_DIRECT),
    "choice": TaskSettings(
        system_prompt="Answer each multiple-choice question with the letter of the right option.",
        examples=[
            ["Which of these is a metal?\n\nA. Wood\nB. Iron\nC. Glass", "The answer is B. Iron."]
        ],
        template_kwargs=_DIRECT,
        max_new_tokens=32,
    ),
}
_THINKING_TOKENS = 2048


def default_settings(task: str, tokenizer: Any) -> TaskSettings:
    """Short greedy answers, with room to think for a model whose thinking cannot be turned off."""
    if task not in _DEFAULTS:
        raise SelfKnowError(f"Unknown task {task!r}: choose from {', '.join(_DEFAULTS)}.")
    settings = _DEFAULTS[task]
    if tokenizer.chat_template:
        prompt = settings.render(tokenizer, [{"role": "user", "content": "?"}])
        if prompt.rstrip().endswith(tuple(WAYS_OUT_OF_THOUGHT)):
            return with_thinking(settings, True)
    return settings


def answering_at_once(settings: TaskSettings, tokenizer: Any) -> TaskSettings:
    """With thinking off; where the template cannot turn it off, with the thought closed."""
    settings = replace(
        settings,
        template_kwargs={**settings.template_kwargs, **_DIRECT},
        max_new_tokens=settings.answer_tokens or settings.max_new_tokens,
        answer_tokens=0,
    )
    bare = replace(settings, prefill="")
    prompt = bare.render(tokenizer, [{"role": "user", "content": "?"}]).rstrip()
    ways = (
        way
        for ending, way in WAYS_OUT_OF_THOUGHT.items()
        if prompt.endswith(ending) and not settings.prefill.startswith(way)
    )
    return replace(settings, prefill=next(ways, "") + settings.prefill)


def with_thinking(settings: TaskSettings, thinking: bool) -> TaskSettings:
    """Switch thinking on or off. Switching it on also makes room for it."""
    kwargs = {**settings.template_kwargs, "enable_thinking": thinking}
    if not thinking or settings.answer_tokens:
        return replace(settings, template_kwargs=kwargs)
    return replace(
        settings,
        template_kwargs=kwargs,
        max_new_tokens=settings.max_new_tokens + _THINKING_TOKENS,
        answer_tokens=settings.max_new_tokens,
    )


def switch_thinking(settings: TaskSettings, thinking: bool, tokenizer: Any) -> TaskSettings:
    """`with_thinking`. Where that turns it on, the worked examples go.

    They show answers with no thought, and SmolLM3 follows them rather than its switch.
    """
    switched = with_thinking(settings, thinking)
    if thinking and settings.examples and tokenizer.chat_template:
        asked = [{"role": "user", "content": "?"}]
        if switched.render(tokenizer, asked) != settings.render(tokenizer, asked):
            return replace(switched, examples=[])
    return switched


def as_final_answer(prompt: str, answer: str, reply_format: str = PLAIN) -> str:
    """The response that gives `answer` after `prompt`, where it would otherwise be a thought."""
    if answer and reply_format == VERDICT and "<response>" not in answer:
        lead = before_verdict(recollection(answer), prompt) + before_response(True)
        return f"{lead}{answer}</response>"
    if answer and reply_format == SENTENCES and "<sentence>" not in answer:
        return f"<sentence> {answer} </sentence>"
    for ending, way_out in WAYS_OUT_OF_THOUGHT.items():
        if answer and prompt.rstrip().endswith(ending) and way_out.strip() not in answer:
            return way_out + answer
    return answer


def gnosis_settings() -> dict[str, TaskSettings]:
    """The prompts and decoding under which the released Gnosis heads were trained."""
    return {
        task: TaskSettings(
            GNOSIS_SYSTEM_PROMPTS[task],
            template_kwargs={"reasoning_effort": "low"},
            max_new_tokens=9000,
            answer_tokens=3000,
            temperature=0.6,
            top_p=0.95,
        )
        for task in _DEFAULTS
    }


def template_marks(tokenizer: Any, tasks: Sequence[TaskSettings]) -> TurnMarks:
    """Read the marks off the chat template, by rendering placeholder turns."""
    ends = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    if not tokenizer.chat_template:
        return TurnMarks(end=ends)
    first, reply, second = "FIRSTTURN", "REPLYTURN", "SECONDTURN"
    chat = [
        {"role": role, "content": content}
        for role, content in (("user", first), ("assistant", reply), ("user", second))
    ]

    def ids(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False)

    def common_end(*texts: str) -> list[int]:
        backwards = [ids(text)[::-1] for text in texts]
        return backwards[0][: common_length(backwards)][::-1]

    plain = TaskSettings()
    text = plain.render(tokenizer, chat)
    openings = text.partition(first)[0], text.partition(reply)[2].partition(second)[0]
    leads = {task.render(tokenizer, chat).partition(second)[2] for task in (plain, *tasks)}
    return TurnMarks(
        # Where a mark is plain text, its edge can merge with the user's text into one token.
        user=common_end(*(opening.rstrip() for opening in openings)),
        assistant=sorted(common_end(*(edge + lead for edge in ("", *"?. \nx"))) for lead in leads),
        closing=ids(plain.render(tokenizer, chat[:2], ask=False).partition(reply)[2]),
        end=ends,
        start=[token for token in ids(text)[:1] if token in tokenizer.all_special_ids],
    )
