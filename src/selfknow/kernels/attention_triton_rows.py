"""The Triton kernel for row statistics: flash attention's running softmax, with no values.

Logits are in base 2. With x = logit - peak and e = 2^x, each row carries its `peak`, its
`total` Σe and its `moment` Σe·x, from which the entropy follows.
"""

from __future__ import annotations

from selfknow.kernels.triton_support import jit, tl


@jit()
def load_vectors(
    head: tl.tensor, index: tl.tensor, stride: tl.tensor, DIM: tl.constexpr, BLOCK_D: tl.constexpr
) -> tl.tensor:
    """[len(index), BLOCK_D]: one head's vectors at these positions, padded with zeros."""
    channel = tl.arange(0, BLOCK_D)[None, :]
    pointers = head + index[:, None].to(tl.int64) * stride + channel
    return tl.load(pointers) if DIM == BLOCK_D else tl.load(pointers, channel < DIM, other=0.0)


@jit()
def _scan(
    q: tl.tensor,
    K: tl.tensor,
    k_stride: tl.tensor,
    position: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    window: tl.tensor,
    scale: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
    moment: tl.tensor,
    MASKED: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Add keys `start` to `stop`. Unless MASKED, they are whole tiles that every row sees."""
    for first in tl.range(start, stop, BLOCK_N, num_stages=1 if MASKED else None):
        key = first + tl.arange(0, BLOCK_N)
        k = load_vectors(K, tl.minimum(key, stop - 1) if MASKED else key, k_stride, DIM, BLOCK_D)
        scores = tl.dot(q, tl.trans(k), input_precision="tf32x3")
        if MASKED:
            newest = tl.minimum(position, stop - 1)[:, None]
            visible = (key[None, :] <= newest) & (key[None, :] > (position - window)[:, None])
            scores = tl.where(visible, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        x = scores * scale - new_peak[:, None]
        e = tl.exp2(x)
        if MASKED:
            x = tl.maximum(x, -1e30)  # avoids 0 · -inf
        shift = peak - new_peak
        decay = tl.exp2(shift)
        moment = decay * moment + decay * shift * total + tl.sum(e * x, 1)
        total = decay * total + tl.sum(e, 1)
        peak = new_peak
    return peak, total, moment


@jit("heads", "group", "rows", "tokens", "window")
def row_stats_kernel(
    Q: tl.tensor,  # [batch, heads, rows, DIM]
    K: tl.tensor,  # [batch, heads / group, tokens, DIM]
    Lengths: tl.tensor,  # [batch] or None
    PromptLengths: tl.tensor,  # [batch] or None
    Sinks: tl.tensor,  # [heads] or None
    Stats: tl.tensor,  # out: [batch, heads, rows, 5]
    LogNorms: tl.tensor,  # out: [batch, heads, rows], log2 of the softmax's denominator; or None
    q_batch_stride: tl.tensor,
    q_head_stride: tl.tensor,
    q_stride: tl.tensor,
    k_batch_stride: tl.tensor,
    k_head_stride: tl.tensor,
    k_stride: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    rows: tl.tensor,
    tokens: tl.tensor,
    window: tl.tensor,
    scale: tl.tensor,  # includes log2(e)
    DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """One program takes BLOCK_M rows of one head. The last rows cost most, so they start first."""
    tiles = tl.cdiv(rows, BLOCK_M)
    all_heads = tl.num_programs(0) // tiles
    tile = tiles - 1 - tl.program_id(0) // all_heads
    batch_head = (tl.program_id(0) % all_heads).to(tl.int64)
    batch, head = batch_head // heads, batch_head % heads
    Q += batch * q_batch_stride + head * q_head_stride
    K += batch * k_batch_stride + head // group * k_head_stride

    length = tokens
    if Lengths is not None:
        length = tl.minimum(tl.maximum(tl.load(Lengths + batch), 0), tokens).to(tl.int32)
    row = tile * BLOCK_M + tl.arange(0, BLOCK_M)
    top = tokens - rows + tile * BLOCK_M
    position = tl.minimum(top + tl.arange(0, BLOCK_M), tokens - 1)
    q = load_vectors(Q, tl.minimum(row, rows - 1), q_stride, DIM, BLOCK_D)

    # Some row sees each key from `oldest` to `end`; all see those from `shared` to `top`.
    oldest = tl.maximum(top - window + 1, 0)
    end = tl.where(top < length, tl.minimum(top + BLOCK_M, length), oldest)
    shared = tl.minimum(top + BLOCK_M, tokens) - window
    split = oldest
    if PromptLengths is not None:
        split = tl.minimum(tl.maximum(tl.load(PromptLengths + batch), oldest), end).to(tl.int32)

    peak = tl.full([BLOCK_M], -1e30, tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    moment = tl.zeros([BLOCK_M], tl.float32)
    # Not aliases of `peak` and `total`: the compiler would then think the loop leaves them alone.
    prompt_peak, prompt_total = tl.zeros_like(peak), tl.zeros_like(total)
    # The prompt's keys, then the rest: the prompt's mass is the total between the two.
    for part in range(2):
        prompt_peak, prompt_total = peak, total
        start, stop = tl.where(part == 0, oldest, split), tl.where(part == 0, split, end)
        left = tl.minimum(start + tl.cdiv(tl.maximum(shared - start, 0), BLOCK_N) * BLOCK_N, stop)
        right = left + tl.maximum(tl.minimum(stop, top + 1) - left, 0) // BLOCK_N * BLOCK_N
        for span in tl.static_range(3):
            peak, total, moment = _scan(
                q,
                K,
                k_stride,
                position,
                (start, left, right)[span],
                (left, right, stop)[span],
                window,
                scale,
                peak,
                total,
                moment,
                span != 1,
                DIM,
                BLOCK_D,
                BLOCK_N,
            )

    # `excess` is log2 of the denominator, less the peak. `share` is the mass left by the sink.
    excess = tl.log2(total)
    share = 1.0
    if Sinks is not None:
        sink = tl.load(Sinks + head).to(tl.float32) * 1.4426950408889634 - peak
        larger = tl.maximum(excess, sink)
        excess = larger + tl.log2(tl.exp2(excess - larger) + tl.exp2(sink - larger))
        share = total * tl.exp2(-excess)
    log_norm = peak + excess
    entropy = share * (excess - moment / total) * 0.6931471805599453
    prompt = prompt_total * tl.exp2(prompt_peak - peak - excess)

    out_row, stored, real = batch_head * rows + row, row < rows, position < length
    Stats += out_row * 5
    tl.store(Stats, tl.where(real & ~(entropy < 0), entropy, 0.0), stored)
    tl.store(Stats + 2, tl.where(real, prompt, 0.0), stored)
    if LogNorms is not None:
        tl.store(LogNorms + out_row, log_norm, stored)

    # Three more dot products a row cost less than looking for these keys in every tile.
    for which in range(3):
        key = tl.where(which == 0, 0, position + 1 - which)  # first, self, previous
        k = load_vectors(K, tl.maximum(key, 0), k_stride, DIM, BLOCK_D)
        q_again = load_vectors(Q, tl.minimum(row, rows - 1), q_stride, DIM, BLOCK_D)
        x = tl.sum(q_again.to(tl.float32) * k.to(tl.float32), 1) * scale - log_norm
        seen = real & (key >= 0) & (key > position - window)
        mass = tl.where(seen, tl.exp2(tl.where(x > 0, 0.0, x)), 0.0)
        tl.store(Stats + tl.where(which == 0, 1, which + 2), mass, stored)
