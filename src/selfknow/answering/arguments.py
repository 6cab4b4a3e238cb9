"""Read what users pass to `ask` and `score`: one question or many, in any usual form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from selfknow.answering.answers import Answer
from selfknow.chat.conversation import Conversation, as_list, is_message, read_messages
from selfknow.data.records import Record
from selfknow.engines.runner import for_each
from selfknow.errors import SelfKnowError
from selfknow.jobs.options import PathLike


class AnswerKeywords(TypedDict, total=False):
    """The fields of `AnswerOptions`, for editors and type checkers."""

    sentences: bool
    best_of: int
    sure_at: float | None
    select: Literal["score", "vote"]
    threshold: float | None
    stop_below: float | None
    seed: int
    system_prompt: str | None
    thinking: bool | None
    max_new_tokens: int | None
    answer_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    tasks: Mapping[str, Mapping[str, Any]] | None
    hedge: bool
    hedge_map: PathLike | Mapping[str, float] | None
    hedge_model: str | None
    hedge_endpoint: str | None
    hedge_style: str | None
    hedge_mode: Literal["whole", "sentence", "polish"] | None
    config: PathLike | None


def read_questions(question: Any) -> tuple[list[Any], bool]:
    """The questions, and whether one was given and not a list of them."""
    items = as_list(question)
    if items is None:
        return [question], True
    return ([items], True) if any(map(is_message, items)) else (items, False)


def to_records(
    questions: list[Any], single: bool, task: str | None, choices: Any, context: Any
) -> list[Record]:
    """For a list of questions, `choices` and `context` are shared, or have an entry for each."""
    count, options = len(questions), as_list(choices)
    if single or not any(option is None or as_list(option) is not None for option in options or ()):
        options = [choices if options is None else options] * count
    if options is None or len(options) != count:
        raise SelfKnowError(f"{count} questions need as many lists of choices.")
    passages = [context] * count if single or isinstance(context, str | None) else as_list(context)
    if passages is None or len(passages) != count:
        raise SelfKnowError(f"{count} questions need one context, or a list of as many.")
    rows = zip(questions, options, passages, strict=True)
    given = [{"question": q, "choices": c, "context": p, "task": task} for q, c, p in rows]
    return for_each(lambda row: Conversation.ask(**row).record(), given)


def to_scored(
    question: Any, answer: Any, task: str | None, choices: Any, context: Any
) -> tuple[list[Record], bool]:
    """Records with their `response`, and whether one was given and not a list."""
    questions, single = read_questions(question)
    if answer is None:
        chats = list(map(read_messages, questions))
        if not all(chat and chat[-1]["role"] == "assistant" for chat in chats):
            raise SelfKnowError("Give an answer, or a conversation that ends with the assistant's.")
        questions, answers = [chat[:-1] for chat in chats], [chat[-1] for chat in chats]
    else:
        answers = [answer] if (listed := as_list(answer)) is None else listed
        if not single and (listed is None or len(listed) != len(questions)):
            raise SelfKnowError(f"{len(questions)} questions need a list of as many answers.")
    records = to_records(questions, single, task, choices, context)
    if single and answer is not None and listed is not None:
        records, single = records * len(answers), False
    return [{**r, "response": _text(a)} for r, a in zip(records, answers, strict=True)], single


def _text(answer: Any) -> Any:
    if isinstance(answer, Answer):
        return answer.text
    answer = getattr(answer, "choices", [answer])[0]  # of the `openai` client's completion
    answer = getattr(answer, "message", answer)
    if not is_message(answer):
        return answer
    [message] = read_messages(answer)
    if message["role"] != "assistant":
        raise SelfKnowError(f"An answer is the assistant's message, not the {message['role']}'s.")
    return message["content"]
