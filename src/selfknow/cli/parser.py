"""The command line's commands, and their flags, made from the fields of each one's options."""

import argparse
import inspect
import shlex
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import selfknow
from selfknow import fok, rlmf
from selfknow.answering.options import AskOptions
from selfknow.cli import dry_run
from selfknow.cli.ask import ask
from selfknow.cli.examples import EXAMPLES
from selfknow.engines.options import VllmOptions
from selfknow.jobs.options import Options, Setting
from selfknow.serve.options import ServeOptions


class Command(NamedTuple):
    summary: str
    options: type[Options]
    run: Callable[..., Any]


def _command(function: Any) -> Command:
    """A public function's command, whose help is its docstring up to what it returns."""
    summary = (function.__doc__ or "").partition(" Returns ")[0]
    return Command(summary, function.options, function.__wrapped__)


def _spooled(function: Any) -> Command:
    """Where the function returns its records, the command has no need of them in memory."""

    def run(options: Options) -> Any:
        from selfknow.answering import commands

        return getattr(commands, function.__name__)(options, spooled=True)

    return _command(function)._replace(run=run)


def _stages(*functions: Any) -> dict[str, Command]:
    return {function.__name__.replace("_", "-"): _command(function) for function in functions}


def _serve(options: ServeOptions) -> None:
    from selfknow.serve.listening import serve

    serve(options)


COMMANDS = {
    "ask": Command("Answer a question, with the probability of being right.", AskOptions, ask),
    "generate": _spooled(selfknow.generate),
    "grade": _spooled(selfknow.grade),
    "train": _command(selfknow.fit),
    "score": _spooled(selfknow.score),
    "evaluate": _command(selfknow.evaluate),
    "calibrate": _command(selfknow.calibrate),
    "serve": Command("Serve a model behind the OpenAI API.", ServeOptions, _serve),
    "export": _command(selfknow.export),
    "push": _command(selfknow.push),
}
FOK_COMMANDS = _stages(fok.run, fok.op_sft, fok.kd_ft, fok.fgpo, fok.evaluate)
RLMF_COMMANDS = _stages(rlmf.run, rlmf.sft, rlmf.select, rlmf.grpo, rlmf.evaluate, rlmf.hedge)
DRY_RUNS = {
    name: Command(f"The settings and memory of `selfknow {words}`.", real.options, run)
    for name, words, real, run in [
        ("train", "train", COMMANDS["train"], dry_run.train),
        ("fok", "fok run", FOK_COMMANDS["run"], dry_run.fok),
        ("rlmf", "rlmf run", RLMF_COMMANDS["run"], dry_run.rlmf),
    ]
}
_METHODS = {
    "fok": ("Teach a model new facts, and keep its feeling of knowing true.", FOK_COMMANDS),
    "rlmf": ("Teach a model to state the confidence that it has.", RLMF_COMMANDS),
    "dry-run": ("Check a recipe and estimate its memory, with no weights.", DRY_RUNS),
}
_FIRST = ("model", "data", "out")
# A flag is listed under the class that declares it; a command's own flags come first.
_HEADINGS = {
    "DataOptions": "data",
    "DecideOptions": "deciding",
    "HedgeOptions": "hedging",
    "PromptOptions": "prompt and decoding",
    "GradeOptions": "grading",
    "GoldFreeOptions": "rows with no gold",
    "CheckpointOptions": "loading the model",
    "ModelOptions": "loading the model",
    "VllmOptions": "loading the model",
    "ConsistencyOptions": "baselines that sample",
    "LoadOptions": "escalating",
    "EngineOptions": "another server",
    "ClientOptions": "another server",
}


def parse(argv: Sequence[str]) -> dict[str, Any]:
    """In a command that can run vLLM, what follows `--` is for vLLM."""
    words, chosen = list(argv), COMMANDS.get(argv[0]) if argv else None
    if chosen and issubclass(chosen.options, VllmOptions) and "--" in words:
        at = words.index("--")
        words[at:] = [f"--vllm-args={shlex.join(words[at + 1 :])}"]
    return vars(build_parser().parse_args(words))


def build_parser() -> argparse.ArgumentParser:
    """Beside the flags, it gives the names `command` and `stage`, and the `chosen` command."""
    parser = argparse.ArgumentParser(prog="selfknow", description=selfknow.__doc__)
    parser.add_argument("--version", action="version", version=f"selfknow {selfknow.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_commands(commands, COMMANDS)
    for name, (summary, table) in _METHODS.items():
        method = commands.add_parser(name, help=summary, description=summary)
        _add_commands(method.add_subparsers(dest="stage", required=True, metavar="STAGE"), table)
    return parser


def _add_commands(commands: Any, table: dict[str, Command]) -> None:
    for name, chosen in table.items():
        summary, settings = chosen.summary, chosen.options.settings()
        # An abbreviation that works today would break when a later flag starts the same way.
        parser = commands.add_parser(
            name,
            help=summary,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.usage = "%(prog)s [options]" + " [question]" * (name == "ask")
        parser.description = textwrap.fill(" ".join(summary.split()), 78)
        if examples := EXAMPLES.get(parser.prog.removeprefix("selfknow ")):
            parser.description += f"\n\nexamples:\n{textwrap.indent(examples.strip(), '  ')}"
        parser.set_defaults(chosen=chosen)
        groups = {
            title: parser.add_argument_group(title) for title in dict.fromkeys(_HEADINGS.values())
        }
        for setting in sorted(settings, key=lambda s: (*_FIRST, s.name).index(s.name)):
            if setting.kind is not Mapping:  # which only a recipe or Python can give
                _add_flag(groups.get(_heading(chosen.options, setting.name), parser), setting)
        parser.add_argument("--config", help="a YAML recipe of these settings; flags override it")
        if name == "ask":
            parser.add_argument("question", nargs="?", help="without one, chat or read lines")
            parser.add_argument(
                "--json", action="store_true", help="print a JSON object for each answer"
            )


def _heading(options: type[Options], name: str) -> str:
    owners = [each.__name__ for each in options.__mro__ if name in inspect.get_annotations(each)]
    return "" if name in _FIRST else _HEADINGS.get(owners[-1], "")


def _add_flag(parser: Any, setting: Setting) -> None:
    shown = "" if setting.default in (None, False) else f" (default: {setting.default})"
    how: dict[str, Any] = {"help": (setting.help + shown).replace("%", "%%")}
    if setting.kind is bool:
        how["action"] = argparse.BooleanOptionalAction
    elif setting.action:
        how.update(action=setting.action, nargs="+" if setting.action == "extend" else None)
    else:
        how.update(type=setting.kind, choices=setting.choices)
    parser.add_argument(f"--{setting.name.replace('_', '-')}", **how)
