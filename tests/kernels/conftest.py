"""Tests run on the GPU if there is one. If not, test_triton.py reruns them in the interpreter."""

import importlib.util
import os

import pytest
import torch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
CUDA = torch.cuda.is_available() and not INTERPRETED
TRITON_RUNS = (CUDA or INTERPRETED) and importlib.util.find_spec("triton") is not None

TUNED = [("torch", "cpu")]
if CUDA:
    TUNED.append(("torch", "cuda"))
if TRITON_RUNS:
    TUNED.append(("triton", "cuda" if CUDA else "cpu"))


@pytest.fixture(params=TUNED, ids="_on_".join)
def tuned(request):
    """A tuned back end, and the device to run it on."""
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
