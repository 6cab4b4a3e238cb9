"""The command line's flags, made from the fields of each command's options."""

import argparse
from typing import Any

import selfknow
from selfknow.answering.options import AskOptions, GenerateOptions, ScoreOptions
from selfknow.eval.options import EvaluateOptions
from selfknow.fok.options import (
    FgpoOptions,
    FokEvaluateOptions,
    FokOptions,
    FokRunOptions,
    OpSftOptions,
)
from selfknow.hub.options import ExportOptions, PushOptions
from selfknow.jobs.options import Options
from selfknow.labels.options import GradeOptions
from selfknow.rlmf.options import RlmfEvaluateOptions, RlmfHedgeOptions, RlmfOptions
from selfknow.serve.options import ServeOptions
from selfknow.train.options import CalibrateOptions, TrainOptions

COMMANDS: dict[str, tuple[str, type[Options]]] = {
    "ask": (
        "Answer a question, with the probability that the answer is right.",
        AskOptions,
    ),
    "generate": ("Answer a file of questions, and grade the answers.", GenerateOptions),
    "grade": ("Mark stored responses right or wrong.", GradeOptions),
    "train": ("Train and calibrate a head for a model.", TrainOptions),
    "score": ("Give stored responses their p_correct.", ScoreOptions),
    "evaluate": ("Measure a head beside the baselines.", EvaluateOptions),
    "calibrate": ("Certify the threshold below which to abstain.", CalibrateOptions),
    "serve": ("Serve a model behind the OpenAI API.", ServeOptions),
    "export": ("Write a folder that loads with trust_remote_code.", ExportOptions),
    "push": ("Upload an export, with its model card, to the Hub.", PushOptions),
}
FOK_COMMANDS: dict[str, tuple[str, type[Options]]] = {
    "run": ("Run the three stages, and evaluate them.", FokRunOptions),
    "op-sft": ("Stage 1: teach facts by correcting the model's responses.", OpSftOptions),
    "kd-ft": ("Stage 2: teach it to judge what it can answer.", FokOptions),
    "fgpo": ("Stage 3: teach it to answer or decline by that judgment.", FgpoOptions),
    "evaluate": ("Measure each stage of a checkpoint's last update.", FokEvaluateOptions),
}
RLMF_COMMANDS: dict[str, tuple[str, type[Options]]] = {
    "run": ("Warm up, reinforce and evaluate.", RlmfEvaluateOptions),
    "sft": ("Teach the tagged format, on the model's own answers.", RlmfOptions),
    "select": ("Choose the questions to reinforce on.", RlmfOptions),
    "grpo": ("Reinforce confidence that matches consistency.", RlmfOptions),
    "evaluate": ("Measure each stage of a checkpoint.", RlmfEvaluateOptions),
    "hedge": ("Put the confidence of stored responses into words.", RlmfHedgeOptions),
}
_METHODS = {
    "fok": ("Teach a model new facts, and keep its feeling of knowing true.", FOK_COMMANDS),
    "rlmf": ("Teach a model to state the confidence that it has.", RLMF_COMMANDS),
}
_FIRST = ("model", "data", "out")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="selfknow", description=selfknow.__doc__)
    parser.add_argument("--version", action="version", version=f"selfknow {selfknow.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_commands(commands, COMMANDS)
    for name, (summary, table) in _METHODS.items():
        method = commands.add_parser(name, help=summary, description=summary)
        _add_commands(method.add_subparsers(dest="stage", required=True, metavar="STAGE"), table)
    return parser


def _add_commands(commands: Any, table: dict[str, tuple[str, type[Options]]]) -> None:
    for name, (summary, kind) in table.items():
        # An abbreviation that works today would break when a later flag starts the same way.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for setting in sorted(kind.settings(), key=lambda s: (*_FIRST, s.name).index(s.name)):
            if setting.metadata["flag"]:
                _add_flag(command, setting)
        command.add_argument("--config", help="a YAML recipe of these settings; flags override it")
        if name == "ask":
            command.add_argument("question")
            command.add_argument("--json", action="store_true", help="print one JSON object")


def _add_flag(command: argparse.ArgumentParser, setting: Any) -> None:
    rules = setting.metadata
    shown = "" if setting.default in (None, False) else f" (default: {setting.default})"
    how: dict[str, Any] = {"help": (rules["help"] + shown).replace("%", "%%")}
    if rules["kind"] is bool:
        how["action"] = argparse.BooleanOptionalAction
    elif rules["many"]:
        how.update(nargs="+", action="extend")
    elif rules["repeat"]:
        how["action"] = "append"
    else:
        how.update(type=rules["kind"], choices=rules["choices"])
    command.add_argument(f"--{setting.name.replace('_', '-')}", **how)
