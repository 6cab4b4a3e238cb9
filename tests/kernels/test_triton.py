"""What can be shown about the Triton kernels without a GPU, and that they compile only once."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from selfknow.errors import SelfKnowError
from selfknow.kernels import attention_triton, logits_triton, paged_triton, pool_attention
from selfknow.kernels.logits import logit_stats
from selfknow.kernels.paged import PagedProblem, paged_row_stats
from selfknow.kernels.triton_support import INTERPRETED

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(INTERPRETED, reason="needs the compiler")

SMALLEST_SHARED_MEMORY = 99 * 1024  # of any GPU since sm_80


@pytest.mark.skipif(torch.cuda.is_available(), reason="the same tests run on the GPU")
def test_in_the_interpreter():
    """Triton picks its mode as it is imported, so the interpreter needs a process of its own."""
    folder = str(Path(__file__).parent)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "triton_on_"]
    result = subprocess.run(
        [*command, "--confcutdir", folder, folder],
        env={**os.environ, "TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr  # 5 if no test was selected


def test_cpu_tensors_need_the_interpreter():
    q = torch.zeros(1, 1, 2, 16)
    with pytest.raises(SelfKnowError, match="TRITON_INTERPRET=1"):
        pool_attention(q, q, None, backend="triton")


@pytest.fixture
def launches(monkeypatch):
    """Records each launch as the source and options that Triton would compile, and skips it."""
    recorded = []

    def record(kernel, programs, *args, **constants):
        values = dict(zip(kernel.arg_names, args, strict=False)) | constants
        signature, fixed, hints = {}, {}, {}
        for i, parameter in enumerate(kernel.params):
            name, value = parameter.name, values.pop(parameter.name)
            special = isinstance(value, int) and not parameter.do_not_specialize
            if parameter.is_constexpr or value is None or (special and value == 1):
                signature[name], fixed[name] = "constexpr", value
                continue
            signature[name] = triton.runtime.jit.mangle_type(value)
            if torch.is_tensor(value) or (special and value % 16 == 0):
                hints[i,] = [["tt.divisibility", 16]]
        recorded.append((triton.compiler.ASTSource(kernel, signature, fixed, hints), values))

    for module in (attention_triton, logits_triton, paged_triton):
        monkeypatch.setattr(module, "launch", record)
        monkeypatch.setattr(module, "require_triton", lambda like: None)
    return recorded


@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
@pytest.mark.parametrize(
    ("arch", "dtype"), [(80, torch.bfloat16), (90, torch.bfloat16), (80, torch.float32)], ids=str
)
def test_compiles(launches, arch, dtype):
    q = torch.zeros(1, 2, 256, 128, dtype=dtype)
    pool_attention(q, q, 16, lengths=[9], prompt_lengths=[2], sinks=[0.0, 0.0], backend="triton")
    logit_stats(q[0, 0], torch.zeros(256, dtype=torch.long), backend="triton")
    target = triton.backends.compiler.GPUTarget("cuda", arch, 32)
    rows, maps, logits = (triton.compile(s, target=target, options=o) for s, o in launches)
    for kernel in (rows, maps, logits):
        assert kernel.asm["cubin"]
        assert kernel.metadata.shared <= SMALLEST_SHARED_MEMORY
    # The interpreter cannot show a value that the compiler drops: the outer loop must carry
    # the three running sums and the prompt's two.
    assert ":5 = scf.for" in rows.asm["ttir"]
    for kernel in (rows, maps):
        assert ("wgmma" if arch == 90 else "mma.sync") in kernel.asm["ptx"]


@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize(
    ("group", "dim", "dtype"),
    [(4, 128, torch.bfloat16), (8, 64, torch.bfloat16), (4, 128, torch.float32)],
    ids=str,
)
def test_the_paged_kernel_compiles_without_spills(launches, tmp_path, arch, group, dim, dtype):
    q, cache = (torch.zeros(s, dtype=dtype) for s in [(2, 8 * group, dim), (4, 8, 16, 2 * dim)])
    ints = torch.ones(2, 2, dtype=torch.int32)
    paged_row_stats(PagedProblem(q, cache[..., :dim], ints, *ints, 0.1, 9, q[0, :, 0]), "triton")
    [(source, options)] = launches
    target = triton.backends.compiler.GPUTarget("cuda", arch, 32)
    kernel = triton.compile(source, target=target, options=options)
    assert kernel.metadata.shared <= SMALLEST_SHARED_MEMORY
    (tmp_path / "paged.cubin").write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "paged.cubin"]
    assert " STACK:0 " in subprocess.check_output(command, text=True)  # where spills would go


def test_a_new_length_needs_no_new_kernel(launches):
    for batch, rows, tokens in [(1, 1, 1), (3, 6, 100), (2, 16, 128), (1, 500, 500), (2, 512, 512)]:
        q = torch.zeros(batch, 2, tokens, 64, dtype=torch.bfloat16)
        pool_attention(q[:, :, -rows:], q, 8, backend="triton")
    # Row statistics for few rows and for many, and maps.
    assert len({source.hash() for source, _ in launches}) == 3
