"""Training under `accelerate launch`, on two real CPU processes."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

import selfknow

DDP = Path(__file__).parents[2] / "recipes" / "accelerate" / "ddp.yaml"

# Runs the command line, then notes each process's head and how many processes it trained with.
WITNESS = """
import json, os, sys
import torch.distributed as dist
from selfknow.cli.main import main
from selfknow.train import examples, run

examples._TOKEN_BUDGET = 120  # so that the processes' numbers of micro-batches differ
calibrate = run.calibrate_head

def noting(model, *rest):
    total = sum(p.double().abs().sum().item() for p in model.correctness_head.parameters())
    with open(f"witness{os.environ['RANK']}.json", "w") as file:
        json.dump({"world": dist.get_world_size(), "head": total}, file)
    return calibrate(model, *rest)

run.calibrate_head = noting
sys.exit(main())
"""


def launch(folder, *arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", DDP]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, *arguments]
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_two_processes_share_generation_and_signals(backbone, tmp_path):
    data = tiny.write_jsonl(tmp_path / "data.jsonl", tiny.questions())
    flags = ["--model", backbone, "--data", data, "--grader", f"{tiny.__file__}:coin_grader"]
    flags += ["--batch-size", 4, "--max-new-tokens", 4, "--out", "out"]
    assert launch(tmp_path, "-m", "selfknow", "train", *flags).split() == ["out"]

    assert selfknow.load_model(tmp_path / "out").selfknow.results["processes"] == 2
    journals = sorted((tmp_path / "out.work").glob("responses-*"))
    assert [path.read_text().count("\n") for path in journals] == [12, 12]
    alone = selfknow.generate(model=backbone, data=data, max_new_tokens=4, device="cpu")
    shared = tiny.read_jsonl(tmp_path / "out.work" / "records.jsonl")
    assert [row["response"] for row in shared] == [row["response"] for row in alone]


def test_two_processes_learn_one_head_with_the_backbone_in_the_loop(backbone, tmp_path):
    (tmp_path / "witness.py").write_text(WITNESS)
    rows = enumerate(tiny.graded_records(30))
    data = [row | {"response": row["response"] * (1 + i % 7)} for i, row in rows]
    tiny.write_jsonl(tmp_path / "data.jsonl", data)
    recipe = {"head": "gnosis", "head_settings": {"grid": 8, "positions": 12}, "cache": "none"}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe | {"train_batch_size": 4}))
    flags = ["--config", "recipe.yaml", "--model", backbone, "--data", "data.jsonl", "--out", "out"]
    launch(tmp_path, "witness.py", "train", *flags)

    first, second = (json.loads((tmp_path / f"witness{rank}.json").read_text()) for rank in (0, 1))
    assert first["world"] == second["world"] == 2
    assert first["head"] == pytest.approx(second["head"], rel=1e-12)
