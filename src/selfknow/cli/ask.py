"""`selfknow ask`: put one question to a model, and print the answer."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import selfknow
from selfknow.answering.options import AskOptions, LoadOptions
from selfknow.cli.terminal import marked, show
from selfknow.data.encodings import decode

_LINE = 88  # characters of a sentence, beside its score
_ENDINGS = {"length": " [cut off]", "hopeless": " [given up]"}


def ask(options: AskOptions, question: str, as_json: bool) -> None:
    if not question.strip():  # said before the model takes its time to load
        raise selfknow.SelfKnowError("The question is empty.")
    asking = asdict(options)
    loading = {setting.name: asking.pop(setting.name) for setting in fields(LoadOptions)}
    files, given = (_listed(asking.pop(name)) for name in ("context_file", "context"))
    asking["context"] = [*given, *map(_read_passage, files)]
    answer = selfknow.load(**loading).ask(question, **asking)
    if as_json:
        print(json.dumps(asdict(answer)))
        return
    sentences = answer.sentences or ()
    print(marked(answer.text, sentences) + _ENDINGS.get(answer.finish_reason, ""))
    for sentence in sentences if options.sentences and len(sentences) > 1 else ():
        line = " ".join(sentence.text.split())
        show(f"  {sentence.p_correct:.2f}  {line[:_LINE]}{'…' * (len(line) > _LINE)}")
    for sentence in () if options.hedges or options.sentences else sentences:
        stated = "unknown" if sentence.confidence is None else f"{sentence.confidence:.2f}"
        show(f"confidence: {stated}" + f"  {sentence.text}" * (sentence.text != answer.text))
    if answer.p_correct is not None:
        show(f"p_correct: {answer.p_correct:.3f}")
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
