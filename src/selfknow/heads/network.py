"""The nonlinear part of our head: small networks that read each token and pool by attention."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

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
        x = F.gelu(self.embed(self.dropout(tokens))).unflatten(-1, (MEMBERS, -1))
        weights = self.attend(x).masked_fill(~valid[..., None, None], -torch.inf).softmax(dim=1)
        # Each pool has its own weights over the rows, and its own share of the channels.
        pooled = (weights[..., None] * x.unflatten(-1, (_POOLS, -1))).sum(dim=1).flatten(-2)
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
