"""Tell one backbone's weights from another's by a few values sampled from every tensor.

A hash would change with the dtype. These samples are compared with a tolerance instead, and
tensors that are quantised or offloaded are left out, so any way of loading the same weights passes.
"""

from __future__ import annotations

import re
import struct
from base64 import b64decode, b64encode
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from selfknow.modeling.decoder import Decoder

_SAMPLES = 48  # of each kind of tensor, shared among the layers
_BFLOAT16_ROUNDING = 2**-7
_PLAIN_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def take_fingerprint(model: Any) -> dict[str, str]:
    """Each kind of tensor, as `layers.*.NAME`, with samples: little-endian float32 in base64."""
    kinds = defaultdict(list)
    decoder, output = Decoder(model).module, model.get_output_embeddings() or torch.nn.Module()
    for name, tensor in [*decoder.named_parameters(), *output.named_parameters("lm_head")]:
        kinds[re.sub(r"(?<=\.)\d+(?=\.)", "*", name, count=1)].append(tensor)
    fingerprint = {}
    for kind, tensors in kinds.items():
        if all(is_plain(tensor) and tensor.numel() for tensor in tensors):
            each = -(-_SAMPLES // len(tensors))
            values = [value for tensor in tensors for value in _sample(tensor, each)]
            fingerprint[kind] = b64encode(struct.pack(f"<{len(values)}f", *values)).decode()
    return fingerprint


def first_difference(expected: dict[str, str], found: dict[str, str]) -> str | None:
    """A kind of tensor in which two fingerprints differ by more than rounding."""
    for kind in sorted(expected.keys() ^ found.keys()) if expected and found else ():
        if ".lora_" in kind:  # transformers attaches an adapter that lies beside the weights
            return kind
    for kind in sorted(expected.keys() & found.keys()):
        a, b = _unpack(expected[kind]), _unpack(found[kind])
        if a.shape != b.shape or not torch.allclose(a, b, rtol=_BFLOAT16_ROUNDING, atol=1e-6):
            return kind
    return None


def is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) is torch.nn.Parameter and tensor.dtype in _PLAIN_DTYPES and not tensor.is_meta
    )


def _sample(tensor: Tensor, count: int) -> list[float]:
    size = tensor.numel()
    index = [i * (size // (count + 1) + 1) % size for i in range(1, count + 1)]
    return tensor.detach().flatten()[index].tolist()


def _unpack(samples: str) -> Tensor:
    return torch.tensor([value for (value,) in struct.iter_unpack("<f", b64decode(samples))])
