import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch

from selfknow.kernels import attention, logits
from selfknow.kernels.backends import choose_backend, triton_agrees

ON_A_GPU = SimpleNamespace(is_cuda=True, device=torch.device("cuda:0"), dtype=torch.bfloat16)


def test_auto_probes_triton_once():
    calls = []

    def probe(*arguments):
        calls.append(arguments)
        return [(torch.ones(2), torch.ones(2))]

    assert [choose_backend("auto", ON_A_GPU, probe, 64) for _ in range(2)] == ["triton"] * 2
    assert choose_backend("auto", torch.ones(1), probe, 64) == "torch"
    assert calls == [(ON_A_GPU.device, torch.bfloat16, 64)]


@pytest.mark.parametrize("result", [torch.tensor([1.0, 1.01]), torch.tensor([1, torch.nan]), None])
def test_auto_falls_back_with_one_warning(result):
    def probe(device, dtype):
        if result is None:
            raise RuntimeError("no C compiler")
        return [(result, torch.ones(2))]

    with pytest.warns(RuntimeWarning, match="no C compiler" if result is None else "off by"):
        assert choose_backend("auto", ON_A_GPU, probe) == "torch"
    with warnings.catch_warnings(action="error"):
        assert choose_backend("auto", ON_A_GPU, probe) == "torch"


@pytest.mark.filterwarnings("ignore:Triton failed its check")
def test_the_real_probes_pass_only_where_triton_runs(tuned):
    backend, device = tuned
    if backend == "triton":
        assert triton_agrees(attention._probe, torch.device(device), torch.float16, 16, True)
        assert triton_agrees(logits._probe, torch.device(device), torch.float16)
    else:
        assert not triton_agrees(logits._probe, torch.device(device), torch.float64)


def test_everything_imports_and_runs_without_triton():
    script = """
import importlib, pkgutil, sys
sys.modules["triton"] = None
import torch
import selfknow.kernels as kernels
for module in pkgutil.iter_modules(kernels.__path__):
    importlib.import_module(f"selfknow.kernels.{module.name}")
q = torch.ones(1, 1, 2, 4)
kernels.pool_attention(q, q, 2)
try:
    kernels.pool_attention(q, q, 2, backend="triton")
except ImportError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install triton" in result.stdout, result.stderr
