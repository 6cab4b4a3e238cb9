"""Find the answer in a model's raw output. Every function takes linear time on any input."""

import re
from collections.abc import Mapping
from typing import Any

from selfknow.chat.judgments import INSTRUCTION, Judgment, read_judgment
from selfknow.chat.sentences import SYSTEM_PROMPT, Tagged

PLAIN, VERDICT, SENTENCES = "plain", "verdict", "sentences"
FORMATS = (PLAIN, VERDICT, SENTENCES)
VERBATIM = "verbatim"  # of a reply that a grammar holds, in whose strings a tag is just text
_END_TOKEN = re.compile(
    r"<\|(?:im_end|endoftext|end_of_text|eot_id|eom_id|return|end|call)\|>"
    r"|</s>|<eos>|<end_of_turn>|<｜end▁of▁sentence｜>|\[END FINAL RESPONSE\]"
)
_THOUGHT_NAMES = (
    *("think", "thinking", "thought", "thoughts", "reasoning", "scratchpad", "inner_monologue"),
    *("analysis", "reflection", "seed:think", "mm:think", "longcat_think"),
)
_THOUGHT_TAGS = {  # Each opening tag, and the one that closes it.
    **{f"<{name}>": f"</{name}>" for name in _THOUGHT_NAMES},
    **{f"[{name}]": f"[/{name}]" for name in ("THINK", "THINKING", "THOUGHT", "REASONING")},
    "◁think▷": "◁/think▷",
    "<|think|>": "<|/think|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
    "<|channel>": "<channel|>",
}
_OPENS_THOUGHT = "|".join(map(re.escape, _THOUGHT_TAGS))
_CLOSES_THOUGHT = "|".join(map(re.escape, _THOUGHT_TAGS.values()))
_THINK_TAG = re.compile(
    rf"(?=[<\[◁])(?i:{_OPENS_THOUGHT}|({_CLOSES_THOUGHT}|\[BEGIN FINAL RESPONSE\]))"
)
_THOUGHT_BEGINS = re.compile(rf"{_OPENS_THOUGHT}|<\|channel\|>analysis<\|message\|>")
_THOUGHT_ENDS = re.compile(rf"{_CLOSES_THOUGHT}|<\|end\|>")
_CLOSING_TAGS = {opens.lower(): closes.lower() for opens, closes in _THOUGHT_TAGS.items()}
_OLLAMA_OPENS = re.compile(r"\A\s*+Thinking\.\.\.(?=\r?\n)")
_OUTPUT = re.compile(r"\A<output>(?!\Z| [a-z])|</output>\Z")
# A tag that a sentence speaks of: "with its `<think>` tag".
_MENTIONS = re.compile(r"(?:`|\b(?:the|an?|its|use|uses|is|in|with|and) )\Z", re.IGNORECASE)
_AFTER_MENTION = re.compile(r"`|[.,]| (?:tag|token|block|marker|and\b)")
_ANSWER_TAG = re.compile(r"<\|(?:(?:begin|end)_of_solution|(?:START|END)_RESPONSE)\|>")
_TAG_BEGUN = re.compile(r"(?:<[/|｜:\w▁]{0,24}|\[/?(?:[BERT][A-Z ]{0,20})?|◁/?[a-z]{0,5})\Z")
_OPEN_AT_END = re.compile(
    rf"(?:(?:{_OPENS_THOUGHT})(?:thought)?|<\|channel\|>(?:\w+<\|message\|>)?)\Z"
)
_FINAL_CHANNEL = re.compile(r"<\|channel\|>\s*+final\b(?:[^<]|<\|constrain\|>){0,40}<\|message\|>")
_BARE_ANALYSIS = re.compile(r"\A\s*+analysis(?=[A-Z])")
_BRACE = re.compile(r"(\\(?:boxed|fbox)\s*+\{)|\\.|[{}]", re.DOTALL)
_BARE_BOX = re.compile(r"\\boxed +([^\s${}]+)")
_WRAPPER = re.compile(r"\s*+\\(?:text(?:bf|it|rm|tt)?|math(?:rm|bf|it)|mbox|boxed|fbox)\s*+\{")


def format_asked(prompt: str | None) -> str:
    """The format of a prompt that comes as text alone, by the instruction that it holds."""
    prompt = prompt or ""
    return VERDICT if INSTRUCTION in prompt else SENTENCES if SYSTEM_PROMPT in prompt else PLAIN


def format_of(record: Mapping[str, Any]) -> str:
    return record.get("reply_format") or format_asked(record.get("prompt"))


def final_text(response: str, prompt: str | None = None, reply_format: str | None = None) -> str:
    """The text meant for the user: no thinking, no gpt-oss channels, no end token.

    A response that was cut off while thinking gives "". Pass `prompt` so that a thinking block
    which the chat template opened is recognised even if it never closes. Of a model that judges
    whether it can answer, the text is its response; if it declines, "".
    """
    if reply_format == VERBATIM:
        return response.strip()
    text, reply_format = _visible(response, prompt), reply_format or format_asked(prompt)
    if "<sentence>" in text and ("<confidence>" in text or reply_format == SENTENCES):
        return Tagged.read(text).untagged
    if (judgment := _judgment(text, reply_format)) is not None:
        return "" if judgment.declines else judgment.said
    return text


def _judgment(text: str, reply_format: str) -> Judgment | None:
    if "<" not in text:
        return None
    judgment = read_judgment(text)
    judged = judgment.verdict is not None and "<response>" in text
    asked = reply_format == VERDICT and ("<answer>" in text or "<response>" in text)
    return judgment if judged or asked else None


def final_answer(record: Mapping[str, Any]) -> str:
    """`final_text` of a record's response."""
    return final_text(record.get("response") or "", _prompt_before(record), format_of(record))


def checked_text(record: Mapping[str, Any]) -> str:
    """What is cut into sentences. In text from elsewhere, an end token may be quoted, as `</s>`."""
    text, response = final_answer(record), (record.get("response") or "").strip()
    if continues_prompt(record) or not (end := _END_TOKEN.search(response)):
        return text
    start = response.rfind(text, 0, end.start())
    goes_on = any(map(str.isalnum, _END_TOKEN.sub("", response[end.end() :])))
    return response[start:] if goes_on and start >= 0 and "<|channel|>" not in response else text


def declines_by_verdict(record: Mapping[str, Any]) -> bool:
    """Whether `final_answer` is empty because the model judged that it cannot answer."""
    prompt = _prompt_before(record)
    judgment = _judgment(_visible(record.get("response") or "", prompt), format_of(record))
    return judgment is not None and judgment.declines


def _prompt_before(record: Mapping[str, Any]) -> str | None:
    """The record's prompt, less a thought that it opens and a plain answer does not lie in."""
    prompt = record.get("prompt")
    if prompt and not continues_prompt(record):
        prompt = prompt.rstrip()
        return prompt[:-64] + _OPEN_AT_END.sub("", prompt[-64:])
    return prompt


def continues_prompt(record: Mapping[str, Any]) -> bool:
    """Whether a response is known to be raw output, and so may lie in a thought of the prompt's.

    Otherwise, one that never closes that thought is a plain answer, as people and APIs give them.
    """
    cut_off = record.get("finish_reason") in ("length", "hopeless")
    return (cut_off or bool(record.get("response_ids"))) and not record.get("plain_response")


def stated_sentences(response: str, prompt: str | None = None) -> Tagged:
    """A response that states a confidence for each sentence, cut at its tags."""
    return Tagged.read(_visible(response, prompt))


def _visible(response: str, prompt: str | None) -> str:
    if "<|channel|>" not in response:  # A server may have stripped gpt-oss's special tokens.
        response = _BARE_ANALYSIS.sub("<|channel|>", response)
        response = response.replace("assistantfinal", "<|channel|>final<|message|>")
    response = _OLLAMA_OPENS.sub("<think>", response).replace("...done thinking.", "</think>")
    if prompt and (opened := _OPEN_AT_END.search(prompt.rstrip()[-64:])):
        response = opened[0] + response
    if "<|channel|>" in response:
        finals = list(_FINAL_CHANNEL.finditer(response))
        response = response[finals[-1].end() :] if finals else ""
    text = _ANSWER_TAG.sub("", _without_thinking(response))
    return _OUTPUT.sub("", _END_TOKEN.split(text, maxsplit=1)[0].strip()).strip()


def settled_text(response: str, prompt: str | None = None, reply_format: str | None = None) -> str:
    """`final_text` of a response so far, less what may prove to be half a tag or character."""
    return _TAG_BEGUN.sub("", final_text(response, prompt, reply_format).rstrip("\ufffd")).rstrip()


def thinking_text(response: str, prompt: str | None = None) -> str:
    """The thought with which a response opens, finished or not, less what may be half a tag."""
    opened = prompt and _OPEN_AT_END.search(prompt.rstrip()[-64:])
    text = ((opened[0] if opened else "") + response).lstrip()
    start = _THOUGHT_BEGINS.match(text)
    thought = _THOUGHT_ENDS.split(text[start.end() :], maxsplit=1)[0] if start else ""
    return _TAG_BEGUN.sub("", thought.rstrip("\ufffd")).strip()


def _without_thinking(text: str) -> str:
    kept: list[str] = []
    awaited: list[str] = []  # The tags that close the open blocks, outermost first.
    start = 0
    for tag in _THINK_TAG.finditer(text):
        name, before = tag[0].lower(), text[max(tag.start() - 8, 0) : tag.start()]
        if not awaited and _MENTIONS.search(before) and _AFTER_MENTION.match(text, tag.end()):
            continue
        if not tag[1]:
            if not awaited:
                kept.append(text[start : tag.start()])
            if (closing := _CLOSING_TAGS.get(name, "")) not in awaited:
                awaited.append(closing)
        elif awaited:
            del awaited[awaited.index(name) if name in awaited else 0 :]
        else:  # The prompt opened this block.
            kept.clear()
        start = tag.end()
    if awaited:  # A model that goes back to thinking has not answered. Other tags may add a note.
        return "" if "think" in awaited[0] else "".join(kept)
    return "".join(kept) + text[start:]


def last_box(text: str) -> str | None:
    r"""The content of the last closed, non-empty `\boxed{}`, less wrappers such as `\text{}`."""
    return split_at_box(text)[0]


def split_at_box(text: str) -> tuple[str | None, str]:
    """`last_box`, and the text that follows that box."""
    if "\\boxed" not in text and "\\fbox" not in text:
        return None, ""
    stack: list[tuple[int, bool]] = []
    closing: dict[int, int] = {}  # Where a group's content starts -> where it ends.
    boxes: list[int] = []
    for brace in _BRACE.finditer(text):
        if brace[1] or brace[0] == "{":
            stack.append((brace.end(), bool(brace[1])))
        elif brace[0] == "}" and stack:
            start, is_box = stack.pop()
            closing[start] = brace.start()
            if is_box:
                boxes.append(start)
    seen_from = len(text)
    for start in reversed(boxes):
        if start < seen_from:  # Not inside a box that was found empty.
            seen_from = start
            if content := _unwrap(text, start, closing):
                return content, text[closing[start] + 1 :]
    bare = list(_BARE_BOX.finditer(text))
    return (bare[-1][1].rstrip(".") or None, text[bare[-1].end() :]) if bare else (None, "")


def _unwrap(text: str, start: int, closing: dict[int, int]) -> str:
    end = closing[start]
    while wrapper := _WRAPPER.match(text, start, end):
        inner_end = closing.get(wrapper.end())
        if inner_end is None or text[inner_end + 1 : end].strip():
            break
        start, end = wrapper.end(), inner_end
    return text[start:end].strip()
