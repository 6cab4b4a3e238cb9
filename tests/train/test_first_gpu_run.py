"""What would stop a first run on a GPU, as far as a CPU can show it."""

import re
from pathlib import Path
from unittest.mock import patch

import openai_server
import pytest
import tiny
import torch
from transformers import AutoConfig, TrainingArguments

import selfknow
from selfknow.cli.main import main
from selfknow.engines import checkpoints, setup
from selfknow.engines.auxiliary import open_chat
from selfknow.engines.options import ModelOptions
from selfknow.fok.config import choose_config
from selfknow.fok.options import FokRunOptions
from selfknow.jobs.options import read_recipe
from selfknow.modeling.pretrained import _with_defaults
from selfknow.train.running import on_one_device

ROOT = Path(__file__).parents[2]
RECIPES = [*ROOT.glob("recipes/*/qwen3*.yaml"), *ROOT.glob("recipes/*/gpt-oss*.yaml")]
QWEN3 = {"1.7B": (2048, 28, 16, 6144), "4B": (2560, 36, 32, 9728), "8B": (4096, 36, 32, 12288)}


def real_shape(name, folder):
    """The model's published sizes, with the tiny tokenizer. Gives its billions of parameters."""
    size = re.search(r"[\d.]+[Bb]", name.partition("-")[2])[0]
    if "gpt-oss" in name:
        config = AutoConfig.for_model("gpt_oss", num_hidden_layers=24, num_local_experts=32)
    else:
        keys = "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
        shared = {"num_key_value_heads": 8, "max_position_embeddings": 40960}
        config = AutoConfig.for_model(
            "qwen3", **dict(zip(keys, QWEN3[size], strict=True)), **shared
        )
        config.tie_word_embeddings = size != "8B"
    config.save_pretrained(folder)
    (tiny.harmony_tokenizer if "gpt-oss" in name else tiny.tokenizer)().save_pretrained(folder)
    return float(size[:-1])


def dry_run(recipe, folder, *flags):
    method = recipe.parent.name.replace("gnosis", "train")
    return main(["dry-run", method, "--config", str(recipe), "--model", str(folder), *flags])


@pytest.mark.parametrize("recipe", sorted(RECIPES), ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_each_recipe_fits_its_model_and_80_gb(recipe, tmp_path, capsys):
    billions = real_shape(read_recipe(recipe)["model"], tmp_path)
    assert dry_run(recipe, tmp_path) == 0
    found = dict(re.findall(r"(\w+) +([\d.]+) GB", capsys.readouterr().out))
    assert float(found["Weights"]) == pytest.approx(2 * billions, rel=0.06)
    assert float(found["Weights"]) < float(found["Peak"]) < 75


def test_a_dry_run_names_a_setting_that_cannot_work(tmp_path, capsys):
    real_shape("Qwen/Qwen3-8B", tmp_path)
    assert (
        dry_run(ROOT / "recipes/gnosis/qwen3-8b.yaml", tmp_path, "--max-new-tokens", "50000") == 2
    )
    assert "fills the context of 40960" in capsys.readouterr().err


def test_mxfp4_is_unpacked_on_a_gpu_only_to_train():
    stored = {"quantization_config": {"quant_method": "mxfp4"}}
    with patch("torch.accelerator.is_available", return_value=True):
        plain, trained = (
            _with_defaults({"trainable": t}, stored, None, False) for t in (False, True)
        )
    assert "quantization_config" not in plain and trained["quantization_config"].dequantize


@pytest.mark.parametrize(("family", "expected"), [("gpt_oss", "eager"), ("qwen3", "sdpa")])
def test_training_leaves_a_flash_kernel_for_what_the_model_has(backbone_of, family, expected):
    def with_flash(options, **load):
        assert load["trainable"]
        runner = setup.open_runner(options, **load)
        runner.model.config._attn_implementation_internal = "kernels-community/vllm-flash-attn3"
        return runner

    with patch.object(checkpoints, "open_runner", with_flash):
        runner = checkpoints.Checkpoint.of(ModelOptions(model=backbone_of(family))).open()
    assert runner.model.config._attn_implementation == expected


@pytest.mark.parametrize(("implementation", "sizes"), [("eager", [1] * 4), ("sdpa", [4])])
def test_long_texts_go_alone_under_eager_attention(tmp_path, implementation, sizes):
    wide = {"num_attention_heads": 64, "head_dim": 2, "max_position_embeddings": 9000}
    options = ModelOptions(
        model=tiny.save_backbone(tmp_path, **wide), attn_implementation=implementation
    )
    runner = setup.open_runner(options)
    rows = runner.rows([{"question": f"{i}?", "response": " red" * 4000} for i in range(4)])
    assert list(map(len, runner.batches(rows))) == sizes


def test_fgpo_has_room_to_think_and_warns_if_it_has_none(shallow, tmp_path, caplog):
    options = FokRunOptions.build(config=ROOT / "recipes/fok/qwen3-8b.yaml")
    assert choose_config(options, 8e9, 5000, 6000).fgpo.max_new_tokens >= 1024
    settings = tiny.fok_settings(warm_up={"epochs": 0}, fgpo={"max_steps": 1, "max_new_tokens": 2})
    only = {
        name: settings[name] for name in ("grader", "data", "max_new_tokens", "warm_up", "fgpo")
    }
    selfknow.fok.fgpo(model=shallow, out=tmp_path / "out", **only)
    assert "Every completion of the first step was cut off, at 2 tokens" in caplog.text


def test_a_trainer_stays_on_the_models_gpu(tmp_path):
    second = torch.device("cuda:1")
    with patch("torch.cuda.set_device") as current:
        arguments = on_one_device(TrainingArguments(tmp_path, use_cpu=True), second)
    assert arguments.device == second
    current.assert_called_once_with(second)


def test_cudnn_attention_is_off_on_a_gpu(backbone):
    with patch("torch.backends.cuda.enable_cudnn_sdp") as enable:
        setup.open_model(ModelOptions(model=backbone, device="cpu"))
        assert not enable.called
        setup.open_model(ModelOptions(model=backbone, device="auto"))
    enable.assert_called_once_with(False)


def test_a_served_judge_is_asked_for_low_effort_where_vllm_reads_it():
    with openai_server.serve(lambda *_: openai_server.chat("Yes")) as server:
        assert open_chat("openai/gpt-oss-20b", server.url).p_yes(["Is it?"]) == [1]
    assert server.requests[0][1]["reasoning_effort"] == "low"
