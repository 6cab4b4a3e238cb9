"""The 23 statistics that the Gnosis head takes of each pooled attention map.

Released weights depend on every detail here, including the small constants and the spectrum that
is not shifted to match its frequency axis.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

STATISTICS = 23

_MAP = (-2, -1)


def map_statistics(maps: Tensor) -> Tensor:
    """Float32 maps [count, grid, grid], whose rows are queries, to [count, 23]."""
    groups = (_spectrum, _lines, _diagonal, _moments, _information)
    return torch.stack([value for group in groups for value in group(maps)], dim=-1)


def _entropy(p: Tensor, dim: int | tuple[int, int]) -> Tensor:
    return -(p * p.log()).sum(dim)


def _spectrum(maps: Tensor) -> list[Tensor]:
    """The entropy of the power spectrum, and its share in each of four rings."""
    grid = maps.shape[-1]
    power = torch.fft.rfft2(maps).abs().square() + 1e-12
    share = power / power.sum(_MAP, keepdim=True)
    down = torch.linspace(-0.5, 0.5, grid, dtype=maps.dtype, device=maps.device)
    across = torch.linspace(0, 0.5, grid // 2 + 1, dtype=maps.dtype, device=maps.device)
    radius = torch.hypot(down[:, None], across)
    ring = torch.bucketize(radius, radius.new_tensor([0.15, 0.35, 0.6]) * radius.max())
    return [_entropy(share, _MAP), *((share * (ring == i)).sum(_MAP) for i in range(4))]


def _lines(maps: Tensor) -> list[Tensor]:
    """The variance of the row sums and of the column sums, then the mean entropy of each."""
    variances, entropies = [], []
    for axis in (-1, -2):
        sums = maps.sum(axis, keepdim=True)
        variances.append(sums.var(_MAP, correction=0))
        entropies.append(_entropy((maps / (sums + 1e-8)).clamp_min(1e-8), axis).mean(-1))
    return variances + entropies


def _diagonal(maps: Tensor) -> list[Tensor]:
    """The share of the mass on the diagonal and in two bands about it, then the mass off it."""
    grid = maps.shape[-1]
    mass = maps.sum(_MAP)
    bands = [maps.tril(reach).triu(-reach).sum(_MAP) for reach in (0, grid // 32, grid // 16)]
    return [*(band / (mass + 1e-6) for band in bands), mass - bands[0]]


def _moments(maps: Tensor) -> list[Tensor]:
    """The centre of the mass, its variances and covariance, and how unequal the variances are."""
    weights = maps / (maps.sum(_MAP, keepdim=True) + 1e-6)
    axis = torch.linspace(0, 1, maps.shape[-1], dtype=maps.dtype, device=maps.device)
    rows, columns = weights.sum(-1), weights.sum(-2)
    mean_y, mean_x = rows @ axis, columns @ axis
    dy, dx = axis - mean_y[:, None], axis - mean_x[:, None]
    var_y, var_x = (rows * dy**2).sum(-1), (columns * dx**2).sum(-1)
    covariance = (weights * dy[:, :, None] * dx[:, None, :]).sum(_MAP)
    anisotropy = (var_y - var_x).abs() / (var_y + var_x + 1e-8)
    return [mean_y, mean_x, var_y, var_x, covariance, anisotropy]


def _information(maps: Tensor) -> list[Tensor]:
    """Joint, row and column entropy and mutual information, each over its largest value."""
    floored = maps.clamp_min(1e-12)
    p = (floored / floored.sum(_MAP, keepdim=True)).clamp_min(1e-12)
    unit = math.log(maps.shape[-1])
    joint = _entropy(p, _MAP) / unit
    rows, columns = (_entropy(p.sum(axis), -1) / unit for axis in (-1, -2))
    return [joint / 2, rows, columns, (rows + columns - joint).clamp_min(0)]
