"""For tests: the few compiled operations that vLLM's CUDA wheel lacks on a CPU, in plain torch.

With ASYNC_SCHEDULING set, steps overlap as they do on a GPU.
"""

import os

import torch


def _keys(cache):
    """As [pages, heads, page size, d]. The real kernels store each page's keys transposed."""
    return cache.view(*cache.shape[:2], cache.shape[3], -1).mT


def write_cache(key, value, key_cache, value_cache, slot_mapping, *_, **__):
    real, size = slot_mapping >= 0, key_cache.shape[2]
    pages, places = slot_mapping[real] // size, slot_mapping[real] % size
    for cache, new in ((_keys(key_cache), key), (value_cache, value)):
        cache[pages, :, places] = new[: len(real)][real]


def attention(query, key_cache, value_cache, output, query_start_loc, seq_lens, **rules):
    size, group = key_cache.shape[2], query.shape[1] // key_cache.shape[1]
    window, cap, sinks = rules["sliding_window"], rules["softcap"], rules["s_aux"]
    edges = query_start_loc.tolist()
    for pages, length, start, end in zip(
        rules["block_table"], seq_lens.tolist(), edges, edges[1:], strict=False
    ):
        positions = torch.arange(length)
        at = pages[positions // size].long(), slice(None), positions % size
        k, v = (c[at].repeat_interleave(group, dim=1) for c in (_keys(key_cache), value_cache))
        scores = torch.einsum("qhd,khd->hqk", query[start:end], k).float() * rules["scale"]
        scores = cap * (scores / cap).tanh() if cap else scores
        ages = positions[length - (end - start) :, None] - positions
        unseen = (ages < 0) | (ages >= (window if window > 0 else length))
        scores = scores.masked_fill(unseen, -torch.inf)
        norm = scores.logsumexp(dim=-1, keepdim=True)
        norm = norm if sinks is None else norm.logaddexp(sinks[:, None, None])
        v = v.masked_fill(unseen.all(dim=0)[:, None, None], 0)  # pages that have been given away
        output[start:end] = torch.einsum("hqk,khd->qhd", (scores - norm).exp().to(v.dtype), v)


def experts(self, output, hidden_states, w1, w2, topk_weights, topk_ids, **_):
    """gpt-oss's alone."""
    both = torch.einsum("td,tkid->tki", hidden_states, w1[topk_ids]) + self.w1_bias[topk_ids]
    gate, up = both[..., ::2].clamp(max=7), both[..., 1::2].clamp(-7, 7)
    inner = gate * (1.702 * gate).sigmoid() * (up + 1)
    each = torch.einsum("tki,tkdi->tkd", inner, w2[topk_ids]) + self.w2_bias[topk_ids]
    output.copy_((each * topk_weights[..., None]).sum(dim=1))


def keep_likeliest(logits, top_k, top_p):
    ordered, order = logits.sort(descending=True)
    if top_k is not None:
        ordered[torch.arange(logits.shape[1]) >= top_k[:, None]] = -torch.inf
    if top_p is not None:
        shares = ordered.softmax(dim=1)
        ordered[shares.cumsum(dim=1) - shares >= top_p[:, None]] = -torch.inf
    logits.scatter_(1, order, ordered)


def register():
    from vllm import _cpu_ops
    from vllm.model_executor.layers.fused_moe.experts.cpu_moe import CPUUnquantizedExperts
    from vllm.platforms.cpu import CpuPlatform
    from vllm.utils import cpu_resource_utils
    from vllm.v1.worker.cpu.structured_outputs import CPUStructuredOutputsWorker
    from vllm.v1.worker.gpu.structured_outputs import StructuredOutputsWorker

    # Triton's interpreter cannot run the kernel for grammars.
    StructuredOutputsWorker.apply_grammar_bitmask = CPUStructuredOutputsWorker.apply_grammar_bitmask
    _cpu_ops.cpu_attn_reshape_and_cache = write_cache
    _cpu_ops.cpu_attention_with_kv_cache = attention
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    CPUUnquantizedExperts.process_weights_after_loading = lambda *_: None
    CPUUnquantizedExperts.apply = experts
    cpu_resource_utils.get_visible_memory_node = lambda *_: [0]  # or each rank wants its own
    torch.ops._C.cpu_topk_topp_exact = keep_likeliest
    torch.ops._C.init_cpu_memory_env = lambda _: None
    if os.environ.get("ASYNC_SCHEDULING"):
        update = CpuPlatform.check_and_update_config

        def overlapping(config):
            update(config)
            config.scheduler_config.async_scheduling = True

        CpuPlatform.check_and_update_config = staticmethod(overlapping)
