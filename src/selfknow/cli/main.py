"""Run a command: results go to standard output or --out, and all else to standard error."""

import json
import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, fields
from importlib import import_module
from pathlib import Path
from typing import Any

import selfknow
from selfknow import options
from selfknow.cli.parser import build_parser
from selfknow.data.writers import write_records
from selfknow.inference import processes

_RECORD_COMMANDS: dict[str, type[options.DataOptions]] = {
    "generate": options.GenerateOptions,
    "grade": options.GradeOptions,
    "score": options.ScoreOptions,
}
_ENDINGS = {"length": " [cut off]", "hopeless": " [given up]"}


def main(argv: Sequence[str] | None = None) -> int:
    flags = vars(build_parser().parse_args(argv))
    command = flags.pop("command")
    speaks = processes.rank() == 0  # one voice, however many processes
    log = logging.getLogger("selfknow")
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO if speaks else logging.ERROR)
    try:
        _run(command, flags, speaks)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (selfknow.SelfKnowError, OSError) as error:
        print(f"selfknow: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("selfknow: interrupted. A run with --out resumes if repeated.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
    return 0


def _run(command: str, flags: dict[str, Any], speaks: bool) -> None:
    if command == "ask":
        _ask(flags.pop("question"), flags.pop("json"), flags)
    elif command in _RECORD_COMMANDS:
        to_stdout = _RECORD_COMMANDS[command].build(**flags).out is None
        records = getattr(selfknow, command)(**flags)
        if to_stdout and speaks:
            write_records(None, records)
    elif command == "evaluate":
        summary = selfknow.evaluate(**flags)
        if speaks:
            from selfknow.eval.text import format_summary

            print(format_summary(summary))
    elif command == "calibrate":
        from selfknow.train.certify import format_outcome

        outcome = selfknow.calibrate(**flags)
        if speaks:
            print(format_outcome(outcome))
    elif command in ("fok", "rlmf"):
        _stage(command, flags.pop("stage"), flags, speaks)
    elif command == "serve":
        from selfknow.inference.server import serve

        serve(options.ServeOptions.build(**flags))
    else:
        place = getattr(selfknow, "fit" if command == "train" else command)(**flags)
        if speaks:
            print(place)


def _stage(method: str, stage: str, flags: dict[str, Any], speaks: bool) -> None:
    result = getattr(getattr(selfknow, method), stage.replace("-", "_"))(**flags)
    if not speaks:
        return
    if stage in ("run", "evaluate"):
        from selfknow.eval.tables import markdown, read_results

        tables = import_module(f"selfknow.eval.{method}.report").tables
        print(markdown(tables(read_results(result) if stage == "run" else result)))
    if isinstance(result, Path):
        print(result)
    elif (
        isinstance(result, list)
        and options.DataOptions.build(flags["config"], out=flags["out"]).out is None
    ):
        write_records(None, result)


def _ask(question: str, as_json: bool, flags: dict[str, Any]) -> None:
    if not question.strip():  # said before the model takes its time to load
        raise selfknow.SelfKnowError("The question is empty.")
    settings = options.AskOptions.build(**flags)
    asking, hedged = asdict(settings), settings.hedges
    loading = {setting.name: asking.pop(setting.name) for setting in fields(options.LoadOptions)}
    answer = selfknow.load(**loading).ask(question, **asking)
    if as_json:
        print(json.dumps(asdict(answer)))
    else:
        print(answer.text + _ENDINGS.get(answer.finish_reason, ""))
        for sentence in () if hedged else answer.sentences or ():
            stated = "unknown" if sentence.confidence is None else f"{sentence.confidence:.2f}"
            print(f"confidence: {stated}" + f"  {sentence.text}" * (sentence.text != answer.text))
        if answer.p_correct is not None:
            print(f"p_correct: {answer.p_correct:.3f}")
        if answer.decision == "escalate":
            print(f"decision: escalate, answered by {answer.source}")
        elif answer.decision:
            print(f"decision: {answer.decision}")
