"""The nonlinear part of our head: small networks that read each token and pool by attention."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from selfknow.heads.base import State

MEMBERS = 5
_POOLS = 4
_MAX_WIDTH = 256
_DROPOUT = 0.3


class TokenEnsemble(nn.Module):
    """`MEMBERS` independent networks, computed side by side at a cost linear in the tokens.

    Their widths are set so that together they have about `parameters`, on any backbone.
    """

    def __init__(self, token_size: int, parameters: int) -> None:
        super().__init__()
        each = parameters // MEMBERS
        step = 2 * _POOLS
        width = min(max(int(0.9 * each / token_size) // step, 1) * step, _MAX_WIDTH)
        inner = max((each - token_size * width) // width, width)
        self.embed = nn.Linear(token_size, MEMBERS * width, dtype=torch.float32)
        self.attend = _MemberLinear(width, _POOLS)
        self.think = _MemberLinear(width, inner)
        self.out = _MemberLinear(inner, 1)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, tokens: Tensor, valid: Tensor) -> Tensor:
        """[batch, rows, token size] and [batch, rows] to each member's logit, [batch, members]."""
        embedded = self.embed(self.dropout(tokens))
        return self.read(self.update(self.start(len(tokens)), embedded, valid))

    def start(self, batch: int) -> State:
        """A running softmax for each pool: its largest logit, its total weight and its sum."""
        pools = self.embed.bias.new_zeros(batch, MEMBERS, _POOLS, 1)
        channels = self.embed.out_features // (MEMBERS * _POOLS)
        lowest = pools + torch.finfo(pools.dtype).min
        return {"pool_peak": lowest, "pool_total": pools, "pooled": pools.repeat(1, 1, 1, channels)}

    def update(self, state: State, embedded: Tensor, valid: Tensor) -> State:
        """Add rows that have been through `embed`, which is most of the work."""
        x = F.gelu(embedded).unflatten(-1, (MEMBERS, -1))
        logits = self.attend(x).masked_fill(~valid[..., None, None], -torch.inf)[..., None]
        peak = torch.maximum(state["pool_peak"], logits.detach().amax(dim=1))
        kept, weights = (state["pool_peak"] - peak).exp(), (logits - peak[:, None]).exp()
        # Each pool has its own weights over the rows, and its own share of the channels.
        added = (weights * x.unflatten(-1, (_POOLS, -1))).sum(dim=1)
        return {
            "pool_peak": peak,
            "pool_total": kept * state["pool_total"] + weights.sum(dim=1),
            "pooled": kept * state["pooled"] + added,
        }

    def read(self, state: State) -> Tensor:
        pooled = (state["pooled"] / state["pool_total"]).flatten(-2)
        pooled = self.dropout(F.layer_norm(pooled, pooled.shape[-1:]))
        return self.out(F.gelu(self.think(pooled)))[..., 0]


class _MemberLinear(nn.Module):
    """One linear layer for each member: [..., members, inputs] to [..., members, outputs]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        weight = torch.empty(MEMBERS, inputs, outputs, dtype=torch.float32)
        self.weight = nn.Parameter(weight.uniform_(-(inputs**-0.5), inputs**-0.5))
        self.bias = nn.Parameter(torch.zeros(MEMBERS, outputs, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return torch.einsum("...mi,mio->...mo", x, self.weight) + self.bias
