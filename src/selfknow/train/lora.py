"""What supervised and reinforcement training of a LoRA adapter share."""

from __future__ import annotations

import json
import logging
import math
import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from safetensors.torch import load_file
from safetensors.torch import save as serialise

from selfknow.errors import SelfKnowError
from selfknow.eval.options import FineTuneOptions
from selfknow.jobs import processes
from selfknow.jobs.files import replacing
from selfknow.jobs.options import Settings, option
from selfknow.modeling.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Delta, read_deltas
from selfknow.modeling.decoder import Decoder
from selfknow.train.running import check_finite, quiet_arguments, save_error

log = logging.getLogger("selfknow")
ATTENTION_OUTPUT = re.compile(
    r"\blayers\.(\d+)\.\w*(attn|attention|mixer)\.(o_proj|out_proj|dense)$"
)
_ROUTER = re.compile(r"\.(gate|router)\b")


@dataclass(kw_only=True)
class StageConfig(Settings):
    """One adapter's settings, as a recipe gives them."""

    rank: int = option("of the adapter", 16, least=1)
    alpha: float = option("its scale is alpha / rank", 32.0, least=0)
    dropout: float = option("of its inputs", 0.0, least=0, most=0.9)
    depth: float = option("it covers layers 0 to depth × their number", 1.0, least=0, most=1)
    learning_rate: float = option("AdamW's peak rate", 1e-4, least=0)
    schedule: Literal["constant", "cosine", "linear"] = option("of the rate", "constant")
    warmup_share: float = option("of the steps, in which the rate rises", 0.0, least=0, most=0.99)
    weight_decay: float = option("AdamW's", 0.0, least=0)
    max_grad_norm: float = option("0 leaves gradients unclipped", 1.0, least=0)
    epochs: float = option("passes over the examples", 1.0, least=0)
    max_steps: int | None = option("stop after this many steps", least=1)
    batch: int = option("examples or questions in a step, over all processes", 8, least=1)
    micro_batch: int = option("the most of them in one pass", 16, least=1)
    max_length: int = option("the most tokens in an example, or in a prompt", 2048, least=2)
    gradient_checkpointing: bool = option("recompute activations, to save memory", False)

    @property
    def essentials(self) -> dict[str, Any]:
        """The settings that decide the result. The rest may change before a resume."""
        return asdict(replace(self, micro_batch=1, gradient_checkpointing=False))

    def steps(self, per_epoch: float) -> int:
        steps = max(math.ceil(self.epochs * per_epoch), 1)
        return min(steps, self.max_steps or steps)


T = TypeVar("T", bound=StageConfig)


def stage_config(
    kind: type[T],
    stage: str,
    options: FineTuneOptions,
    examples: int,
    defaults: Mapping[str, Any],
    fewest_steps: int,
) -> T:
    """The flags, over the recipe's mapping named `stage`, over `defaults`."""
    recipe: Mapping[str, Any] = getattr(options, stage) or {}
    flags = {"max_steps": options.max_steps, "max_length": options.max_length}
    given = {str(k): v for k, v in (*recipe.items(), *flags.items()) if v is not None}
    try:
        chosen = kind.build(**{**defaults, **given})
    except SelfKnowError as error:
        raise SelfKnowError(f"In {stage}: {error}") from error
    if "epochs" not in given and chosen.epochs:  # little data is gone over more often
        chosen.epochs = max(chosen.epochs, fewest_steps / max(examples // chosen.batch, 1))
    if not chosen.epochs and stage != "warm_up":
        raise SelfKnowError(f"In {stage}: epochs must be above 0. Run the others alone.")
    return chosen


def projections(model: Any, depth: float = 1.0) -> list[str]:
    """The full names of what an adapter covers: the linear layers of attention and of dense MLPs.

    Experts are bare parameters, routers stay frozen, and recurrent layers have kernels that read
    their weights directly. A model with nothing else is refused. It needs no weights for this.
    """
    layers, names = Decoder(model).layers, {m: name for name, m in model.named_modules()}
    chosen = layers[: math.floor(depth * len(layers) + 1e-3) + 1]
    recurrent = tuple(f"{names[m]}." for m in chosen.modules() if hasattr(m, "A_log"))
    linear = (names[m] for m in chosen.modules() if isinstance(m, torch.nn.Linear))
    found = [n for n in linear if not n.startswith(recurrent) and not _ROUTER.search(n)]
    if not any(map(ATTENTION_OUTPUT.search, found)):
        raise SelfKnowError(
            f"Cannot fine-tune {model.name_or_path} ({model.config.model_type}): adapters need "
            "decoder `layers` whose attention ends in a linear projection, such as `o_proj`."
        )
    return found


def add_lora(model: Any, config: StageConfig, seed: int, **settings: Any) -> Any:
    """Wrap `model` in a fresh adapter on its `projections`."""
    targets = "|".join(map(re.escape, projections(model, config.depth)))
    torch.manual_seed(seed)
    lora = LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha,
        lora_dropout=config.dropout,
        target_modules=targets,
        task_type="CAUSAL_LM",
        **settings,
    )
    return get_peft_model(model, lora)


def trainer_arguments(model: Any, config: StageConfig, folder: Path, seed: int) -> dict[str, Any]:
    """For TRL's configs. Saves go beside `folder`, which is where the adapter will be."""
    constant = config.schedule == "constant"
    saves = folder.with_name(f"{folder.name}.saves-{processes.world_size()}")
    return quiet_arguments(saves, model.device) | {
        "learning_rate": config.learning_rate,
        "lr_scheduler_type": "constant_with_warmup" if constant else config.schedule,
        "warmup_steps": config.warmup_share,
        "weight_decay": config.weight_decay,
        "max_grad_norm": config.max_grad_norm,
        "activation_checkpointing": config.gradient_checkpointing,
        "bf16": False,  # the backbone runs in --dtype, and the adapter in float32
        "router_aux_loss_coef": 0.0,  # routers stay frozen
        "logging_strategy": "steps",
        "logging_steps": 5,
        "seed": seed,
    }


def save_adapter(model: Any, folder: Path, notes: dict[str, Any] | None = None) -> None:
    """The folder appears whole or not at all. `read_notes` gives `notes` back."""

    def save() -> None:
        trained = torch.nn.ParameterList(p for p in model.parameters() if p.requires_grad)
        check_finite(trained, "the stage's learning_rate")
        with replacing(folder) as staged:
            try:
                model.save_pretrained(staged, save_embedding_layers=False)
            except SafetensorError as error:
                raise save_error(folder, error) from error
            config = json.loads((staged / ADAPTER_CONFIG).read_bytes())
            config["base_model_name_or_path"] = None  # a path, and wrong after an earlier adapter
            (staged / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2) + "\n")
            (staged / "notes.json").write_text(json.dumps(notes or {}))

    processes.on_first(save)


def write_rank_one(source: Path, deltas: Mapping[str, Delta], folder: Path) -> None:
    """Write these changes alone as an adapter, for the model that the one in `source` is for."""
    config, tensors = json.loads((source / ADAPTER_CONFIG).read_bytes()), {}
    prefix = next(iter(load_file(source / ADAPTER_WEIGHTS))).rpartition("layers.")[0]
    for name, (down, up) in deltas.items():
        tensors[f"{prefix}{name}.lora_A.weight"] = down.clone()
        tensors[f"{prefix}{name}.lora_B.weight"] = up.clone()
    config |= {"r": 1, "lora_alpha": 1, "target_modules": list(deltas)}
    with replacing(folder) as staged:
        shutil.copytree(source, staged)
        (staged / ADAPTER_WEIGHTS).write_bytes(serialise(tensors, metadata={"format": "pt"}))
        (staged / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2) + "\n")


def is_trained(name: str, *folders: Path) -> bool:
    """Whether `save_adapter` wrote each of them, and none has been damaged since."""

    def check() -> bool:
        try:
            for folder in folders:
                read_notes(folder)
                read_deltas(folder)
        except (OSError, ValueError):
            return False
        log.info("%s: the adapter is already trained.", name)
        return True

    return processes.on_first(check)


def read_notes(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "notes.json").read_bytes())
