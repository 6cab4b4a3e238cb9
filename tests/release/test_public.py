"""public.yaml is what programs may rely on. Add to it; never change or remove what it lists.

`python tests/release/test_public.py` prints the present surface in its form.
"""

import inspect
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from unittest.mock import MagicMock

import yaml

import selfknow
from selfknow import gnosis, kernels
from selfknow.answering.options import AnswerOptions, LoadOptions
from selfknow.chat.prompts import TaskSettings
from selfknow.cli import parser
from selfknow.data.readers.sources import Source
from selfknow.eval.baselines import catalogue
from selfknow.fok.config import KdFtConfig, OpSftConfig
from selfknow.fok.evaluation import baselines as fok
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.gnosis.head import GnosisHead
from selfknow.heads.signals import Signals
from selfknow.jobs.options import Options
from selfknow.modeling.wrapper import SelfKnowMixin
from selfknow.rlmf.config import RlmfGrpoConfig, WarmUpConfig
from selfknow.rlmf.pipeline import BASELINES as RLMF_BASELINES
from selfknow.serve import schemas
from selfknow.serve.app import build_app
from selfknow.serve.options import ServeOptions
from selfknow.serve.replies import _outcome
from selfknow.serve.threads import Threads
from selfknow.train.grpo import PolicyConfig
from selfknow.train.lora import StageConfig

FROM_THE_BACKBONE = {"hidden_size", "heads", "head_slots", "layer_slots"}


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values()]
    return str(whole.replace(parameters=bare, return_annotation=whole.empty))


def settings(kind):
    """Each with its default and its choices, if it has them."""
    return sorted(
        f.name
        + ("" if f.default in (None, MISSING) else f"={f.default}")
        + "".join(f" {choice}" for choice in getattr(f, "choices", None) or ())
        for f in (kind.settings() if issubclass(kind, Options) else fields(kind))
    )


def described(thing):
    if is_dataclass(thing):
        return [field.name for field in fields(thing)]
    if inspect.isclass(thing):
        own = {n: f for n, f in vars(thing).items() if inspect.isfunction(f) and n[0] != "_"}
        return [*getattr(thing, "_fields", ()), *(n + signature(f) for n, f in own.items())]
    if hasattr(thing, "__signature__"):  # its keywords are those of its command
        return "a command"
    return signature(thing) if inspect.isfunction(thing) else type(thing).__name__


def flags(command_line, name):
    """Each command below `name`, with each of its flags and positional arguments."""
    for action in command_line._actions:
        if isinstance(action.choices, dict):
            for word, below in action.choices.items():
                yield from flags(below, f"{name} {word}")
        else:
            yield name, (action.option_strings or [action.dest])[-(action.dest == "help")]


def surface():
    found = {
        f"{module.__name__}.{name}": described(getattr(module, name))
        for module in (selfknow, selfknow.fok, selfknow.rlmf, gnosis, kernels)
        for name in module.__all__
    }
    methods = ("score", "signals", "p_answerable", "build_prompt")
    found["model"] = [name + signature(getattr(SelfKnowMixin, name)) for name in methods]
    found["model.signals()"] = described(Signals)

    spelt = set(flags(parser.build_parser(), "selfknow"))
    tables = {"": parser.COMMANDS, "fok ": parser.FOK_COMMANDS, "rlmf ": parser.RLMF_COMMANDS}
    for group, table in tables.items():
        for word, (_, kind, _) in table.items():
            command = f"selfknow {group}{word}"
            own = {(command, "--" + f.name.replace("_", "-")) for f in kind.settings()}
            keys = {f.name for f in kind.settings() if f.kind is Mapping}
            assert {flag[2:].replace("-", "_") for _, flag in own - spelt} == keys
            found[command] = settings(kind) + sorted(f for c, f in spelt - own if c == command)
    for kind in (LoadOptions, AnswerOptions, TaskSettings):
        found[f"keywords of {kind.__name__}"] = settings(kind)
    stages = {
        "op_sft": OpSftConfig,
        "kd_ft": KdFtConfig,
        "sft": WarmUpConfig,
        "grpo": RlmfGrpoConfig,
    }
    stages |= {"warm_up": StageConfig, "fgpo": PolicyConfig, "a data source": Source}
    found |= {f"keys of {stage}": sorted(described(kind)) for stage, kind in stages.items()}
    for head in (CorrectnessHead, GnosisHead):
        keys = inspect.signature(head).parameters.keys() - FROM_THE_BACKBONE
        found[f"head_settings of {head.kind}"] = sorted(keys)
    found["baselines of evaluate"] = sorted(catalogue.LABELS)
    found["baselines of fok"] = sorted(fok.BASELINES)
    found["baselines of rlmf"] = sorted(RLMF_BASELINES)

    paths = build_app(MagicMock(), ServeOptions(), None, Threads(1)).openapi()["paths"]
    found["routes"] = sorted(f"{verb.upper()} {path}" for path in paths for verb in paths[path])
    found["body of /v1/chat/completions"] = sorted(schemas.ChatRequest.model_fields)
    found["body of /v1/score"] = sorted(
        schemas.ScoreRequest.model_fields | schemas.ScoreBatch.model_fields
    )
    found["fields of a choice"] = sorted([*_outcome(MagicMock(sentences=None)), "logprobs"])
    return found


def test_the_public_surface_is_the_pinned_one(recwarn):
    assert surface() == yaml.safe_load(Path(__file__).with_name("public.yaml").read_bytes())


if __name__ == "__main__":
    print(yaml.safe_dump(surface(), default_flow_style=None, width=96, sort_keys=False), end="")
