"""The EliCal baseline: an adapter, and a linear head on the answering prompt's last state."""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from huggingface_hub import list_repo_files, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from selfknow.data.records import Record
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.jobs.journal import digest
from selfknow.modeling.adapters import ADAPTER_CONFIG, read_deltas
from selfknow.modeling.verdicts import last_hidden

_VARIANT = "_1k_"  # in the path of the variant that was calibrated on 1,000 examples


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
        return evaluator.each(runner, prompts, read, kind, "EliCal")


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
