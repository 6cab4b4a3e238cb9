"""Tell one backbone's weights from another's by a few sampled values.

A hash would change with the dtype. These samples are compared with a tolerance instead, and
tensors that are quantised or offloaded are left out, so any way of loading the same weights passes.
"""

from __future__ import annotations

import struct
from base64 import b64decode, b64encode
from typing import Any

import torch

_SAMPLES = 16
_PACKING = f"<{_SAMPLES}f"
_BFLOAT16_ROUNDING = 2**-7
_PLAIN_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def take_fingerprint(decoder: Any) -> dict[str, str]:
    """Tensor names, each with its samples as little-endian float32 in base64."""
    depth = len(decoder.layers)
    names = ["embed_tokens.weight", "norm.weight"] + [
        f"layers.{layer}.{part}.weight"
        for layer in sorted({0, depth // 2, depth - 1})
        for part in ("self_attn.q_proj", "self_attn.v_proj", "mlp.down_proj")
    ]
    parameters = dict(decoder.named_parameters())
    fingerprint = {}
    for name in names:
        tensor = parameters.get(name)
        if type(tensor) is torch.nn.Parameter and tensor.dtype in _PLAIN_DTYPES:
            if tensor.is_meta:
                continue
            index = [
                (i * (tensor.numel() // _SAMPLES + 1)) % tensor.numel() for i in range(_SAMPLES)
            ]
            values = tensor.detach().flatten()[index].tolist()
            fingerprint[name] = b64encode(struct.pack(_PACKING, *values)).decode()
    return fingerprint


def first_difference(expected: dict[str, str], found: dict[str, str]) -> str | None:
    """The name of a tensor in which two fingerprints differ by more than rounding."""
    for name in expected:
        if name in found:
            a, b = (
                torch.tensor(struct.unpack(_PACKING, b64decode(f[name]))) for f in (expected, found)
            )
            if not torch.allclose(a, b, rtol=_BFLOAT16_ROUNDING, atol=1e-6):
                return name
    return None
