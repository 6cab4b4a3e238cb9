"""The EliCal baseline: an adapter, and a linear head on the answering prompt's last state."""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import list_repo_files, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from selfknow.data.records import Record
from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.likelihood import pack
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.fok.config import FokConfig
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.jobs.journal import digest
from selfknow.modeling.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS, read_deltas
from selfknow.modeling.verdicts import last_hidden
from selfknow.train.sft import Batch, Example, SupervisedStage

_VARIANT = "_1k_"  # in the path of the variant that was calibrated on 1,000 examples
_HEAD, _EXAMPLES = "confidence_head", 1000


class EliCal(NamedTuple):
    adapter: Path
    weight: Tensor
    bias: Tensor
    approximate: bool

    def scores(
        self, evaluator: FokEvaluator, runner: Runner, records: Sequence[Record]
    ) -> list[float]:
        """`runner` has the adapter merged."""
        if len(self.weight) != runner.decoder.config.hidden_size:
            raise SelfKnowError("The EliCal head is for a model of another width than --model.")

        def read(batch: list[str]) -> list[float]:
            hidden = last_hidden(runner.model, list(map(runner.encode, batch))).float().cpu()
            return (hidden @ self.weight + self.bias).double().sigmoid().tolist()

        prompts = [row.request.prompt for row in evaluator.rows(runner, records)]
        kind = digest(self.weight.tolist(), self.bias.tolist())
        return evaluator.cached_map(runner, prompts, read, kind, "EliCal")


def read_published(source: str) -> EliCal:
    """A folder or Hub repository with one PEFT adapter, and a head in its folder or the next up.

    Of several adapters, the variant for 1,000 examples is taken.
    """
    folder = Path(os.path.expanduser(source))
    try:
        local = folder.is_dir()
        names = (
            [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
            if local
            else list_repo_files(source)
        )
        adapter, head = _find(source, list(map(Path, names)))
        if not local:
            wanted = [(adapter / "adapter_*").as_posix(), head.as_posix()]
            folder = Path(snapshot_download(source, allow_patterns=wanted))
        path = folder / head
        safe = path.suffix == ".safetensors"
        tensors = load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
        [weight] = [t for name, t in tensors.items() if name.endswith("weight") and len(t) == 1]
        [bias] = [t for name, t in tensors.items() if name.endswith("bias")] or [torch.zeros(1)]
    except SelfKnowError:
        raise
    except (HfHubHTTPError, HFValidationError, OSError) as error:
        raise SelfKnowError(f"Cannot open --elical {source}: {error}") from error
    except (ValueError, AttributeError, RuntimeError, SafetensorError, pickle.PickleError) as error:
        raise SelfKnowError(f"The head in {source} is not one linear layer ({error}).") from error
    read_deltas(folder / adapter)
    return EliCal(folder / adapter, weight.flatten().float(), bias.float(), False)


def _find(source: str, files: Sequence[Path]) -> tuple[Path, Path]:
    adapters = [path.parent for path in files if path.name == ADAPTER_CONFIG]
    if len(adapters) > 1:
        adapters = [path for path in adapters if _VARIANT in f"_{path}_".replace("/", "_")]
    heads = [
        path
        for path in files
        if "head" in path.name and path.suffix in (".pt", ".safetensors") and len(adapters) == 1
        if path.parent in (adapters[0], adapters[0].parent)
    ]
    if len(heads) != 1:
        raise SelfKnowError(
            f"--elical {source} must hold one adapter, with one *head*.pt or *head*.safetensors "
            "beside it. Download the variant that you want, and give its folder."
        )
    return adapters[0], heads[0]


def fit_elical(evaluator: FokEvaluator, base: Checkpoint, config: FokConfig) -> EliCal:
    """A rank-8 adapter and a linear head, fitted on correctness alone.

    EliCal proper first learns self-consistency on a large corpus, which is left out.
    """
    runner, questions = base.open(), evaluator.questions
    taught = (questions.auxiliary + questions.update)[:_EXAMPLES]
    examples = [  # the label stands in for a last token
        Example([*runner.encode(record["prompt"]), int(record["correct"])], [1.0], 1)
        for record in evaluator.answers(runner, taught, "EliCal: labels")
        if record["correct"] is not None
    ]
    head = torch.nn.Linear(runner.decoder.config.hidden_size, 1, device=runner.model.device)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    runner.model.add_module(_HEAD, head)
    stage_config = replace(config.kd_ft, rank=8, alpha=16, epochs=max(config.kd_ft.epochs, 2))
    stage = SupervisedStage(
        "EliCal",
        runner,
        examples,
        stage_config,
        _head_loss,
        _HEAD,
        lora={"modules_to_save": [_HEAD]},
    )
    [folder] = stage.train(evaluator.work, evaluator.options.save_seconds)
    tensors = load_file(folder / ADAPTER_WEIGHTS)
    weight, bias = (tensors[f"base_model.model.{_HEAD}.{name}"] for name in ("weight", "bias"))
    return EliCal(folder, weight[0], bias, approximate=True)


def _head_loss(model: Any, wrapped: Any, examples: Batch) -> Tensor:
    packed = pack(model, [example.ids[:-1] for example in examples])
    output = wrapped(**packed.inputs, use_cache=False, logits_to_keep=1, output_hidden_states=True)
    hidden = output.hidden_states[-1].flatten(0, 1)[packed.ends]
    logits = getattr(model, _HEAD)(hidden.float())[:, 0]
    labels = logits.new_tensor([example.ids[-1] for example in examples])
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
