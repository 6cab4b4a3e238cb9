"""Peak resident memory of whole commands, each in a process of its own."""

from __future__ import annotations

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from benchmarks.timing import print_table
from selfknow.data.writers import record_line
from selfknow.engines.resumable import text_key
from selfknow.engines.setup import open_generating_runner
from selfknow.heads.correctness import default_spec
from selfknow.heads.gnosis.head import GnosisHead
from selfknow.heads.signals import Signals, SignalSpec
from selfknow.modeling.loading import load_weightless
from selfknow.train.cache import SignalCache
from selfknow.train.options import TrainOptions

WORDS = [f"w{number}" for number in range(1000)]
SHAPE_8B = {"hidden_size": 4096, "num_hidden_layers": 36, "num_attention_heads": 32}
SHAPE_TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
# A process starts with the peak of the one that forked it, so a small one stands between.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def fitting(device: torch.device, quick: bool) -> None:
    """`train` at an 8B model's signal shape. Its cache holds random signals, so no backbone runs.

    The rows have one of two texts, and so share two cache files, which are mapped for each row.
    """
    tokens, table = 40 if quick else 4000, []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = _save_backbone(folder / "model", SHAPE_8B)
        for head, length, counts, batch in [
            ("selfknow", tokens, (4, 40), 32),
            ("gnosis-hidden", tokens, (12, 120), 36),
            ("gnosis", tokens, (4,), 36),
            ("selfknow", 8 * tokens, (4,), 1),  # such a row is a micro-batch in any case
        ]:
            texts = [{"prompt": "w0", "response": f"w{i} " * length, "correct": i} for i in (0, 1)]
            _cache_signals(model, texts, head, folder / "work")
            flags = ["--model", model, "--work-dir", folder / "work", "--dtype", "bfloat16"]
            flags += [
                "--head",
                head,
                "--epochs",
                0.1,
                "--train-batch-size",
                batch,
                "--device",
                "cpu",
            ]
            peaks = {}
            for count in counts:
                rows = (texts[i % 2] | {"question": f"Why {i}?"} for i in range(count))
                (folder / "rows.jsonl").write_bytes(b"".join(map(record_line, rows)))
                data = ["--data", folder / "rows.jsonl", "--out", folder / "head"]
                peaks[count] = _peak("train", *data, *flags)
            table.append({"Head": head, "Tokens": f"{length:,}"} | _cells(peaks))
    print_table("Fitting at an 8B model's signal shape, on the CPU", table)


def records(device: torch.device, quick: bool) -> None:
    """Stored responses of 4,000 tokens, with their ids. The model is too small to count."""
    tokens, counts = (40, (10, 100)) if quick else (4000, (200, 2000))
    with tempfile.TemporaryDirectory() as name:
        folder, draw = Path(name), random.Random(0)
        for count in counts:
            with (folder / f"{count}.jsonl").open("wb") as file:
                for i in range(count):
                    ids = draw.choices(range(len(WORDS)), k=tokens)
                    row = {"prompt": f"Why {i}?", "correct": i % 2, "response_ids": ids}
                    file.write(record_line(row | {"response": " ".join(WORDS[n] for n in ids)}))
        model = ["--model", _save_backbone(folder / "model", SHAPE_TINY), "--device", "cpu"]
        table = []
        for command, flags in {"grade": [], "generate": model}.items():
            flags = [*flags, "--out", folder / f"{command}.jsonl"]
            peaks = {n: _peak(command, "--data", folder / f"{n}.jsonl", *flags) for n in counts}
            table.append({"Command": command} | _cells(peaks))
    print_table(f"Records with responses of {tokens:,} tokens", table)


def loading(device: torch.device, quick: bool) -> None:
    """One question to a shipped head, on the CPU."""
    model, table = f"HuggingFaceTB/SmolLM2-{'360M' if quick else '1.7B'}-Instruct", []
    for dtype in (torch.bfloat16, torch.float32):
        flags = ["--model", model, "--dtype", str(dtype).removeprefix("torch."), "--device", "cpu"]
        peak = _peak("ask", *flags, "Who wrote Dracula?")
        weights = sum(p.numel() for p in load_weightless(model).parameters()) * dtype.itemsize
        row = {"Precision": flags[3], "Weights": f"{weights / 1e9:.2f} GB"}
        table.append(row | {"Peak": f"{peak / 1e9:.2f} GB", "Ratio": f"{peak / weights:.2f}×"})
    print_table(f"A question to {model}", table)


def _peak(*arguments: object) -> int:
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "selfknow", *arguments]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return int(done.stdout) * (1 if sys.platform == "darwin" else 1024)


def _cells(peaks: dict[int, int]) -> dict[str, str]:
    sizes = list(peaks.values())
    return {
        "Rows": ", ".join(f"{count:,}" for count in peaks),
        "Peak": ", ".join(f"{size / 1e6:,.0f} MB" for size in sizes),
        "Ratio": f"{sizes[-1] / sizes[0]:.2f}×" if len(sizes) > 1 else "",
    }


def _save_backbone(folder: Path, shape: dict[str, int]) -> Path:
    """Its signals have `shape`, and its layers are as thin as can be."""
    thin = {"head_dim": 2, "num_key_value_heads": 1, "intermediate_size": 2}
    size = len(WORDS)
    config = Qwen3Config(vocab_size=size + 1, eos_token_id=size, **shape, **thin)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, WORDS[0]))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>").save_pretrained(folder)
    return folder


def _cache_signals(model: Path, texts: list[dict], head: str, work: Path) -> None:
    options = TrainOptions(model=model, dtype="bfloat16", device="cpu")
    runner = open_generating_runner(options, with_head=False)
    shape, spec = runner.decoder.shape, SignalSpec(confidence=True)
    if head == "selfknow":
        spec |= default_spec(shape)
    else:
        spec |= GnosisHead.for_backbone(shape, attention=head == "gnosis").spec
    for row in runner.rows([dict(text) for text in texts]):
        text = runner.text(row)
        rows, length = text.end - text.start + 1, text.end
        signals = Signals(spec, torch.tensor([rows]), torch.tensor([length]))
        signals.token_confidence = torch.rand(1, rows, 4)
        if spec.hidden_layers:
            size = 1, rows, len(spec.hidden_layers), shape.width
            signals.hidden_states = torch.randn(size, dtype=torch.bfloat16)
            signals.row_stats = torch.rand(1, rows, len(spec.attention_layers), shape.heads, 5)
        if spec.last_hidden:
            signals.last_hidden = torch.randn(1, length, shape.width, dtype=torch.bfloat16)
        if spec.grid:
            signals.maps = torch.rand(1, len(spec.map_layers), shape.heads, spec.grid, spec.grid)
        SignalCache(work, spec).add([text_key(runner, row)], signals)
