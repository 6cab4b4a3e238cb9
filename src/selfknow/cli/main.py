"""Run a command: results go to standard output or --out, and all else to standard error."""

import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import selfknow
from selfknow.cli.parser import parse
from selfknow.cli.terminal import PrintableFormatter, printable, show
from selfknow.data.writers import print_records
from selfknow.jobs import processes


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse(sys.argv[1:] if argv is None else argv)
    command, stage, chosen = flags.pop("command"), flags.pop("stage", None), flags.pop("chosen")
    arguments = [flags.pop(name) for name in ("question", "json") if name in flags]
    speaks = processes.rank() == 0  # one voice, however many processes
    log = logging.getLogger("selfknow")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(PrintableFormatter())
    log.addHandler(handler)
    level = log.level
    log.setLevel(logging.INFO if speaks else logging.ERROR)
    try:
        options = chosen.options.build(**flags)
        result = chosen.run(options, *arguments)
        if speaks:
            _print_result(command, stage, options, result)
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


def _print_result(command: str, stage: str | None, options: Any, result: Any) -> None:
    if stage in ("run", "evaluate"):
        from selfknow.eval.results_folder import read_results
        from selfknow.eval.tables import markdown, stage_tables

        show(markdown(stage_tables(read_results(result) if stage == "run" else result)))
    elif command == "evaluate":
        from selfknow.eval.text import format_summary

        show(format_summary(result))
    elif command == "calibrate":
        from selfknow.train.outcome import format_outcome

        show(format_outcome(result))
    if isinstance(result, Path | str):  # the place that was written
        show(result)
    elif isinstance(result, list) and options.out is None:
        print_records(result)
