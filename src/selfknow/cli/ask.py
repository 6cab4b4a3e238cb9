"""`selfknow ask`: one question, a chat, or a question for each line that is piped in."""

from __future__ import annotations

import json
import logging
import sys
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import selfknow
from selfknow.answering.options import AskOptions, LoadOptions
from selfknow.chat.sentences import Sentence
from selfknow.cli.terminal import coloured, marked, show
from selfknow.data.encodings import decode

if TYPE_CHECKING:
    from selfknow.answering.answers import Answer
    from selfknow.answering.asking import SelfKnow

log = logging.getLogger("selfknow")
_LINE = 88  # characters of a sentence, beside its score
_ENDINGS = {"length": " [cut off]", "hopeless": " [given up]"}


def ask(options: AskOptions, question: str | None, as_json: bool) -> None:
    chatting = question is None and sys.stdin.isatty()
    lines = [] if chatting or question is not None else _piped_lines()
    if not chatting and not "".join([question or "", *lines]).strip():  # before the slow load
        raise selfknow.SelfKnowError("The question is empty.")
    asking = asdict(options)
    loading = {setting.name: asking.pop(setting.name) for setting in fields(LoadOptions)}
    files, given = (_listed(asking.pop(name)) for name in ("context_file", "context"))
    passages = [*given, *map(_read_passage, files)]
    sk = selfknow.load(**loading)
    if chatting:
        _chat(sk, options, asking | {"context": passages}, as_json)
    elif question is not None:
        _print_answer(sk.ask(question, context=passages, **asking), options, as_json)
    else:
        answers = sk.ask(lines, context=[passages] * len(lines), **asking)
        for line, answer in zip(lines, answers, strict=True):
            if as_json:
                print(json.dumps({"question": line, **asdict(answer)}))
            else:
                show(f"> {line}")
                _print_answer(answer, options, False)


def _piped_lines() -> list[str]:
    text = decode(sys.stdin.buffer.read(), "standard input", remedy="send it as UTF-8")
    return [line.strip() for line in text.replace("\r", "\n").split("\n") if line.strip()]


def _chat(sk: SelfKnow, options: AskOptions, asking: dict[str, Any], as_json: bool) -> None:
    with suppress(ImportError):  # which Windows lacks
        import readline  # noqa: F401
    log.info("Ask away. /new forgets the conversation, and Ctrl-D ends it.")
    asking["sentences"] |= sk.model.sentence_head is not None and not as_json
    turns: list[dict[str, str]] = []
    while True:
        try:
            if (line := input("> ").strip()) == "/new":
                turns = []
            elif line:
                asked = [*turns, {"role": "user", "content": line}]
                answer = sk.ask(asked, **asking)
                turns = [*asked, {"role": "assistant", "content": answer.text}]
                _print_answer(answer, options, as_json)
        except selfknow.SelfKnowError as error:
            log.error("%s%s", error, " /new starts afresh." * bool(turns))
        except KeyboardInterrupt:  # it drops the line, or the answer that is being written
            print()
        except EOFError:
            print()
            return


def _print_answer(answer: Answer, options: AskOptions, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(answer)))
        return
    sentences = answer.sentences or ()
    ending = " [thought cut off]" * answer.thought_cut_off + _ENDINGS.get(answer.finish_reason, "")
    print(marked(answer.text, sentences) + ending)
    for sentence in sentences if options.sentences and len(sentences) > 1 else ():
        line = " ".join(sentence.text.split())
        show(f"  {sentence.p_correct:.2f}  {line[:_LINE]}{'…' * (len(line) > _LINE)}")
    scored_alone = all(s.confidence is None and s.p_correct is not None for s in sentences)
    for sentence in () if options.hedges or options.sentences or scored_alone else sentences:
        stated = "unknown" if sentence.confidence is None else f"{sentence.confidence:.2f}"
        show(f"confidence: {stated}" + f"  {sentence.text}" * (sentence.text != answer.text))
    if answer.p_correct is not None:
        doubt = Sentence("", None, p_correct=answer.p_correct).doubt
        doubt = doubt or ("doubtful" if answer.decision == "abstain" else None)
        print(coloured(f"p_correct: {answer.p_correct:.3f}", doubt))
    if answer.decision == "escalate":
        show(f"decision: escalate, answered by {answer.source}")
    elif answer.decision:
        show(f"decision: {answer.decision}")
        if answer.caveat and answer.p_correct is not None:
            show(f"caveat: {answer.caveat}")


def _listed(value: Any) -> list[Any]:
    """A recipe may give one value where the flag gives a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _read_passage(path: str) -> str:
    raw = Path(path).expanduser().read_bytes()
    text = "" if raw.startswith(b"%PDF") else decode(raw, path, remedy="save it as UTF-8")
    if not text.strip() or "\0" in text:
        raise selfknow.SelfKnowError(f"--context-file {path} is empty, or is not plain text.")
    return text.replace("\r\n", "\n")
