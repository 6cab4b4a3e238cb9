#!/usr/bin/env bash
# Every test and benchmark that uses a GPU, from a bare checkout. It needs no network and no install,
# only torch, Triton, transformers, accelerate, scikit-learn, pytest and pytest-xdist.
cd "$(dirname "$0")/.." || exit
export PYTHONPATH=src PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1
python -m pytest -q -n 12 --tb=short --show-capture=no tests/kernels tests/heads tests/modeling \
  tests/engines/{test_local.py,vllm/test_slots.py} tests/answering/test_{asking,commands}.py tests/train/test_{run,correctness}.py
status=$?
python -m benchmarks paged kernels score gnosis || exit
if command -v vllm && command -v selfknow; then  # this part needs both installed, and the starter
  python -m benchmarks.plugin || exit
fi
exit $status
