"""A checkpoint's weights at any point of its training: the backbone, and some adapters on it."""

from __future__ import annotations

import gc
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakSet

from selfknow.engines.options import ModelOptions
from selfknow.engines.runner import Runner
from selfknow.engines.setup import open_runner
from selfknow.modeling.adapters import find_adapters, merge_adapter
from selfknow.modeling.config import SelfKnowConfig, config_in
from selfknow.modeling.pretrained import hub_arguments, read_config
from selfknow.modeling.shipped import locate

_LOADED: WeakSet[object] = WeakSet()


@dataclass(frozen=True)
class Checkpoint:
    """It holds no weights, so that only one checkpoint need be in memory at a time.

    Attributes:
        stored: The block of the checkpoint that `options` names; empty for a plain backbone.
        adapters: Each one's stage and folder, in order.
        dtypes: The precision in which each stored adapter was trained.
    """

    options: ModelOptions
    stored: SelfKnowConfig
    adapters: tuple[tuple[str, Path], ...] = ()
    dtypes: Mapping[Path, str] = field(default_factory=dict)

    @classmethod
    def of(cls, options: ModelOptions) -> Checkpoint:
        source = locate(options.model, with_head=False)
        hub = hub_arguments({"revision": options.revision})
        block = config_in(read_config(source, hub), source) or SelfKnowConfig()
        stages = [adapter.stage for adapter in block.backbone.adapters]
        folders = find_adapters(source, block.backbone, hub)
        dtypes = {f: a.dtype for f, a in zip(folders, block.backbone.adapters, strict=True)}
        return cls(options, block, tuple(zip(stages, folders, strict=True)), dtypes)

    @property
    def stages(self) -> list[str]:
        return [a.stage for a in self.stored.backbone.merged] + [name for name, _ in self.adapters]

    def then(self, stage: str, folder: Path) -> Checkpoint:
        return replace(self, adapters=(*self.adapters, (stage, folder)))

    def first(self, count: int) -> Checkpoint:
        return replace(self, adapters=self.adapters[:count])

    def open(self) -> Runner:
        """Load it, without a head."""
        if _LOADED:  # a trainer leaves its model in reference cycles
            gc.collect()
        runner = open_runner(self.options, with_head=False, with_adapters=False, trainable=True)
        if "flash" in runner.model.config._attn_implementation:  # it takes no mask of ours
            runner.model.set_attn_implementation("sdpa" if runner.model._supports_sdpa else "eager")
        for stage, folder in self.adapters:
            merge_adapter(runner.model, stage, folder, self.dtypes.get(folder))
        _LOADED.add(runner.model)
        runner.seed = getattr(self.options, "seed", 0)
        return runner
