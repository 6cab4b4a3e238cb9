"""Read the queries and the paged keys of vLLM's attention layers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.models.utils import extract_layer_index

from selfknow.errors import SelfKnowError
from selfknow.kernels.paged import PagedProblem, backend_for, paged_row_stats


class AttentionTap:
    """Keeps one layer's query at each request's last position.

    The copy is made inside the attention operation, which compilation does not enter. It reads and
    writes fixed buffers alone, so a CUDA graph replays it.
    """

    def __init__(self, runner: Any, index: int, keeps_key: bool) -> None:
        self._runner, self._layer = runner, _find_layer(runner.vllm_config, index)
        layer, starts = self._layer, runner.input_buffers.query_start_loc

        def buffer(heads: int) -> Tensor:
            shape = runner.max_num_reqs, heads, layer.head_size
            return torch.zeros(shape, dtype=runner.model_config.dtype, device=runner.device)

        self._q, self._k = buffer(layer.num_heads), buffer(layer.num_kv_heads)
        forward = layer.impl.forward

        def tapped(module: Any, query: Tensor, key: Tensor, *args: Any, **kwargs: Any) -> Any:
            last = (starts[1 : len(query) + 1] - 1).clamp_(0, len(query) - 1)
            torch.index_select(query, 0, last, out=self._q[: len(last)])
            if keeps_key:
                torch.index_select(key, 0, last, out=self._k[: len(last)])
            return forward(module, query, key, *args, **kwargs)

        layer.impl.forward = tapped

    def row_stats(self, lengths: Tensor, prompt_lengths: Tensor, longest: int) -> Tensor:
        """[batch, this process's heads, 5], of the pass just made."""
        layer, (keys, pages) = self._layer, self._cache()
        problem = PagedProblem(
            self._q[: len(lengths)],
            keys,
            pages[: len(lengths), : -(-longest // keys.shape[2])],
            lengths,
            prompt_lengths,
            layer.impl.scale,
            layer.sliding_window,
            layer.impl.sinks if layer.has_sink else None,
            layer.impl.logits_soft_cap,
        )
        return paged_row_stats(problem)

    def check(self, lengths: Tensor) -> None:
        """Each back end packs its cache in its own way, so look for a key that was just stored."""
        if self._q.is_cuda and backend_for(self._q) != "triton":  # torch would copy every key
            raise SelfKnowError("--engine vllm needs our Triton kernel, which failed its check.")
        (keys, pages), last = self._cache(), int(lengths[0]) - 1
        stored = keys[pages[0, last // keys.shape[2]], :, last % keys.shape[2]]
        if not torch.allclose(stored, self._k[0], equal_nan=True):
            raise _other_layout(self._layer)

    def _cache(self) -> tuple[Tensor, Tensor]:
        layer, runner = self._layer, self._runner
        cache, dim = layer.kv_cache, layer.head_size
        if cache.ndim != 4 or (cache.shape[1], cache.shape[3]) != (layer.num_kv_heads, 2 * dim):
            raise _other_layout(layer)
        groups = runner.kv_cache_config.kv_cache_groups
        group = next(i for i, each in enumerate(groups) if layer.layer_name in each.layer_names)
        # On a CPU, the first half of a page holds its keys, transposed.
        keys = cache.view(*cache.shape[:2], 2 * dim, -1).mT if cache.is_cpu else cache
        return keys[..., :dim], runner.block_tables.input_block_tables[group]


def _find_layer(config: Any, index: int) -> Any:
    layers = config.compilation_config.static_forward_context
    found = [
        layer
        for name, layer in layers.items()
        if isinstance(layer, Attention) and extract_layer_index(name) == index
    ]
    if len(found) != 1 or not _is_plain(found[0]):
        raise SelfKnowError(
            f"In vLLM, layer {index} of this model is not plain softmax attention over keys of its "
            "own, so the head's signals would be wrong. Leave out --engine vllm."
        )
    if found[0].kv_cache_torch_dtype != config.model_config.dtype:
        raise SelfKnowError(
            f"vLLM chose a {found[0].kv_cache_dtype} cache, from which the head's signals would be "
            "wrong. Give --kv-cache-dtype the model's own dtype."
        )
    return found[0]


def _is_plain(layer: Any) -> bool:
    """Its subclasses hide keys by rules of their own."""
    others = layer.impl.alibi_slopes is not None or layer.kv_sharing_target_layer_name
    return type(layer) is Attention and layer.attn_type == "decoder" and not others


def _other_layout(layer: Any) -> SelfKnowError:
    return SelfKnowError(
        f"The head cannot read the cache of vLLM's {layer.backend.name} back end. Choose another "
        "with --attention-backend, such as TRITON_ATTN."
    )
