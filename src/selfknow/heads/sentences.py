"""The part of our head that speaks for each sentence, and makes the whole agree with them."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from selfknow.heads.calibrator import NEAREST
from selfknow.heads.features import Layout, token_features
from selfknow.heads.signals import ENTROPY, IN_NEITHER, LOG_PROB, RARITY, Signals

VIEWS = 5
_WEIGHTED = 3  # of the views
_WHOLE = (0.5, 0.25, 0.25, 0.0)  # `SentenceHead.combine`, until it is fitted


class SentenceHead(nn.Module):
    """Linear in `views` of the sentence's tokens, so a token is kept as a few projections.

    Support by a passage and truth in the world show in different ways. So there is a model for
    each, and a gate, which reads the end of the prompt, says whether that holds a passage.

    Attributes:
        combine: The weights of `whole`, and its bias.
    """

    combine: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.project = nn.Linear(layout.token_size, 2 * VIEWS, dtype=torch.float32)
        self.gate = nn.Linear(layout.token_size, 1, dtype=torch.float32)
        self.register_buffer("combine", torch.tensor(_WHOLE, dtype=torch.float32))

    def encode(self, signals: Signals, earlier: Tensor) -> Tensor:
        """[batch, rows, a few], for rows that follow `earlier` others."""
        tokens = token_features(signals, earlier)
        return torch.cat([view_weights(signals), self.gate(tokens), self.project(tokens)], dim=-1)

    def forward(self, encoded: Tensor, ranges: Tensor) -> Tensor:
        """Calibrated logits, [sentences], from one response's rows so far and `ranges_of` it."""
        weights, gate, projected = encoded.split([_WEIGHTED, 1, 2 * VIEWS], dim=-1)
        pooled = views(projected, weights, ranges).unflatten(-1, (2, VIEWS))
        closed_book, open_book = pooled.diagonal(dim1=1, dim2=3).sum(dim=-1).T
        return torch.lerp(closed_book, open_book, gate[0].sigmoid())

    def whole(self, p_head: Tensor, logits: Tensor) -> Tensor:
        """`p_correct` of a response of several sentences."""
        return combined(whole_inputs(p_head, logits), self.combine)

    def logits(self, signals: Signals, least: int = 1) -> list[Tensor]:
        """Of each response; none for one with under `least` sentences."""
        found = []
        for i, ranges in enumerate(ranges_of(signals)):
            if len(ranges) < least:
                found.append(self.combine[:0])
                continue
            own = Signals(signals.spec, **{k: t[i : i + 1] for k, t in signals.tensors().items()})
            found.append(self(self.encode(own, torch.zeros_like(own.rows))[0], ranges))
        return found

    def score(self, signals: Signals, p_head: Tensor) -> Tensor:
        """[batch, 1 + sentences], padded with NaN. A lone sentence has the score of the whole."""
        scores = []
        for p, ranges, z in zip(p_head, ranges_of(signals), self.logits(signals, 2), strict=True):
            if len(z):
                scores.append(torch.cat([self.whole(p, z)[None], z.sigmoid()]))
            else:
                scores.append(p.repeat(1 + len(ranges)))
        return pad_sequence(scores, batch_first=True, padding_value=torch.nan)


def ranges_of(signals: Signals) -> list[Tensor]:
    """Each response's part of `Signals.sentences`, without padding."""
    assert signals.sentences is not None
    return [own[own[:, 1] > 0] for own in signals.sentences.cpu()]


def view_weights(signals: Signals) -> Tensor:
    """[batch, rows, 3]: all tokens alike; by surprise; by being rare and not in the prompt."""
    confidence, sources = signals.token_confidence, signals.token_sources
    assert confidence is not None
    new = confidence[..., ENTROPY]  # stands in, where the sources are not read
    if sources is not None:
        new = sources[..., IN_NEITHER] * sources[..., RARITY]
    return torch.stack([torch.ones_like(new), -confidence[..., LOG_PROB], new], dim=-1) + 1e-2


def views(rows: Tensor, weights: Tensor, ranges: Tensor) -> Tensor:
    """[sentences, `VIEWS`, columns]: three weighted means, the last row, and the mean before it."""
    found, before, done = [], torch.zeros_like(rows[0]), 0
    for start, end in ranges.tolist():
        before, done = before + rows[done:start].sum(dim=0), start
        shares = weights[start:end] / weights[start:end].sum(dim=0)
        plain = torch.stack([rows[end - 1], before / max(start, 1)])
        found.append(torch.cat([shares.T @ rows[start:end], plain]))
    return torch.stack(found)


def whole_inputs(p_head: Tensor, logits: Tensor) -> Tensor:
    """The logits of the head's own score, of the least sentence and of all being right; then 1."""
    own, every = p_head.logit(NEAREST), logits.sigmoid().prod().logit(NEAREST)
    return torch.stack([own, logits.min(), every, torch.ones_like(own)])


def combined(inputs: Tensor, weights: Tensor) -> Tensor:
    """Of `whole_inputs`, [..., 4]. A response is never likelier than its least sentence."""
    return torch.minimum(inputs @ weights, inputs[..., 1]).sigmoid()
