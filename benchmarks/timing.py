"""Time and peak memory of a call, on the CPU or a CUDA device, and a table to print them in."""

from __future__ import annotations

import os
import platform
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Condition

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], object]

_SAMPLE_SECONDS = 0.02


def median_seconds(
    calls: Mapping[str, Call], device: torch.device | str, rounds: int = 5
) -> dict[str, float]:
    """Each call's median wall time, launch overhead included, after a warm-up.

    The calls take turns, so that a drift in the machine's speed leaves their ratios alone. A short
    call is repeated within each sample.
    """
    device = torch.device(device)

    def sample(call: Call, repeats: int) -> float:
        _synchronize(device)
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        _synchronize(device)
        return (time.perf_counter() - start) / repeats

    repeats = {}
    for name, call in calls.items():
        seconds = sample(call, 1)
        if device.type != "cpu" or seconds < _SAMPLE_SECONDS:  # the first call may have compiled
            seconds = sample(call, 1)
        repeats[name] = max(int(_SAMPLE_SECONDS / seconds), 1)
    samples = [{n: sample(call, repeats[n]) for n, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(s[name] for s in samples) for name in calls}


def lockstep_seconds(calls: Mapping[str, Call], modules: Iterable[nn.Module]) -> dict[str, float]:
    """Each call's time on the CPU, with the calls taking turns whenever one enters a module.

    A shared machine's speed can swing by a fifth within one long call. This way all calls meet the
    same swings.
    """
    seconds, waiting, turn = dict.fromkeys(calls, 0.0), deque(calls), Condition()

    def take_turn(name: str) -> None:
        turn.wait_for(lambda: waiting[0] == name)
        seconds[name] -= time.perf_counter()

    def end_turn(*_: object, last: bool = False) -> None:
        seconds[name := waiting.popleft()] += time.perf_counter()
        turn.notify_all()
        if not last:
            waiting.append(name)
            take_turn(name)

    def run(name: str) -> None:
        with turn:
            take_turn(name)
            try:
                calls[name]()
            finally:
                end_turn(last=True)

    with ExitStack() as hooks, ThreadPoolExecutor(len(calls)) as pool:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(end_turn))
        list(pool.map(run, calls))
    return seconds


def peak_bytes(call: Call, device: torch.device | str) -> int:
    """The most tensor memory that the call holds at once, its result included."""
    device = torch.device(device)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda e: e.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def describe(device: torch.device | str) -> str:
    """The hardware and the version of torch, to print beside any figure."""
    if torch.device(device).type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    name = next(names, platform.machine())
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Print rows that share their keys as a Markdown table."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    body = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    print(f"\n{title}\n\n{body}", flush=True)


def _synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
