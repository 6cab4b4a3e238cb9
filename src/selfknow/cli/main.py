"""Run a command: results go to standard output or --out, and all else to standard error."""

import json
import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import selfknow
from selfknow.answering.options import AskOptions, GenerateOptions, LoadOptions, ScoreOptions
from selfknow.cli.parser import build_parser
from selfknow.cli.terminal import PrintableFormatter, printable, show
from selfknow.data.writers import print_records
from selfknow.jobs import processes
from selfknow.jobs.options import DataOptions
from selfknow.labels.options import GradeOptions
from selfknow.serve.options import ServeOptions

_RECORD_COMMANDS: dict[str, type[DataOptions]] = {
    "generate": GenerateOptions,
    "grade": GradeOptions,
    "score": ScoreOptions,
}
_ENDINGS = {"length": " [cut off]", "hopeless": " [given up]"}


def main(argv: Sequence[str] | None = None) -> int:
    flags = vars(build_parser().parse_args(argv))
    command = flags.pop("command")
    speaks = processes.rank() == 0  # one voice, however many processes
    log = logging.getLogger("selfknow")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(PrintableFormatter())
    log.addHandler(handler)
    level = log.level
    log.setLevel(logging.INFO if speaks else logging.ERROR)
    try:
        _run(command, flags, speaks)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (selfknow.SelfKnowError, OSError) as error:
        print(printable(f"selfknow: error: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("selfknow: interrupted. A run with --out resumes if repeated.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0


def _run(command: str, flags: dict[str, Any], speaks: bool) -> None:
    if command == "ask":
        _ask(flags.pop("question"), flags.pop("json"), flags)
    elif command in _RECORD_COMMANDS:
        to_stdout = _RECORD_COMMANDS[command].build(**flags).out is None
        records = getattr(selfknow, command)(**flags)
        if to_stdout and speaks:
            print_records(records)
    elif command == "evaluate":
        summary = selfknow.evaluate(**flags)
        if speaks:
            from selfknow.eval.text import format_summary

            show(format_summary(summary))
    elif command == "calibrate":
        from selfknow.train.certify import format_outcome

        outcome = selfknow.calibrate(**flags)
        if speaks:
            show(format_outcome(outcome))
    elif command in ("fok", "rlmf"):
        _stage(command, flags.pop("stage"), flags, speaks)
    elif command == "serve":
        from selfknow.serve.listening import serve

        serve(ServeOptions.build(**flags))
    else:
        place = getattr(selfknow, "fit" if command == "train" else command)(**flags)
        if speaks:
            show(place)


def _stage(method: str, stage: str, flags: dict[str, Any], speaks: bool) -> None:
    result = getattr(getattr(selfknow, method), stage.replace("-", "_"))(**flags)
    if not speaks:
        return
    if stage in ("run", "evaluate"):
        from selfknow.eval.results_folder import read_results
        from selfknow.eval.tables import markdown, stage_tables

        show(markdown(stage_tables(read_results(result) if stage == "run" else result)))
    if isinstance(result, Path):
        show(result)
    elif (
        isinstance(result, list)
        and DataOptions.build(flags["config"], out=flags["out"]).out is None
    ):
        print_records(result)


def _ask(question: str, as_json: bool, flags: dict[str, Any]) -> None:
    if not question.strip():  # said before the model takes its time to load
        raise selfknow.SelfKnowError("The question is empty.")
    settings = AskOptions.build(**flags)
    asking, hedged = asdict(settings), settings.hedges
    loading = {setting.name: asking.pop(setting.name) for setting in fields(LoadOptions)}
    files, given = (_listed(asking.pop(name)) for name in ("context_file", "context"))
    asking["context"] = [*given, *map(_read_passage, files)]
    answer = selfknow.load(**loading).ask(question, **asking)
    if as_json:
        print(json.dumps(asdict(answer)))
    else:
        show(answer.text + _ENDINGS.get(answer.finish_reason, ""))
        for sentence in () if hedged else answer.sentences or ():
            stated = "unknown" if sentence.confidence is None else f"{sentence.confidence:.2f}"
            show(f"confidence: {stated}" + f"  {sentence.text}" * (sentence.text != answer.text))
        if answer.p_correct is not None:
            show(f"p_correct: {answer.p_correct:.3f}")
        if answer.decision == "escalate":
            show(f"decision: escalate, answered by {answer.source}")
        elif answer.decision:
            show(f"decision: {answer.decision}")


def _listed(value: Any) -> list[Any]:
    """A recipe may give one value where the flag gives a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _read_passage(path: str) -> str:
    from bs4 import UnicodeDammit

    raw = Path(path).expanduser().read_bytes()
    text = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if not text.strip() or "\0" in text or raw.startswith(b"%PDF"):
        raise selfknow.SelfKnowError(f"--context-file {path} is empty, or is not plain text.")
    return text.replace("\r\n", "\n")
