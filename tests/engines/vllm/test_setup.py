"""What `--engine vllm` settles before vLLM starts. tests/vllm has the rest."""

import shutil
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import tiny
import torch

import selfknow
from selfknow import SelfKnowError
from selfknow.answering.options import GenerateOptions
from selfknow.cli.parser import parse
from selfknow.engines.vllm import arguments
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.mapped import load_mapped


def test_what_follows_the_dashes_is_for_vllm_word_for_word():
    words = ["--seed", "1", '-cc.custom_ops=["none"]', "two words"]
    flags = parse(["generate", "--engine", "vllm", "--seed", "2", "--", *words])
    assert flags["seed"] == 2
    assert GenerateOptions(engine="vllm", vllm_args=flags["vllm_args"]).vllm_flags == words
    assert parse(["ask", "--", "-1 + 2?"])["question"] == "-1 + 2?"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vllm_args": "--seed 1"}, "need --engine vllm"),
        ({"engine": "vllm", "vllm_args": "--a 'b"}, "No closing quotation"),
        ({"engine": "vllm", "device": "cpu"}, "--device does not go with"),
        ({"engine": "vllm"}, r"needs vLLM 0\.36\.0, and 0\.35\.1 is installed"),
    ],
)
def test_refusals(checkpoint, monkeypatch, settings, message):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda n: "0.35.1" if n == "vllm" else version(n))
    with pytest.raises(SelfKnowError, match=message):
        selfknow.generate(model=checkpoint, data=tiny.questions(1), **settings)


def test_the_extra_installs_the_version_that_is_demanded():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["vllm"] == [f"vllm=={arguments.VERSION}"]


@pytest.mark.parametrize("family", ["qwen3", "gpt_oss", "llama"])
def test_a_mapped_model_is_known_by_its_weights_and_never_run(checkpoint_of, family):
    mapped, loaded = (load(checkpoint_of(family)) for load in (load_mapped, selfknow.load_model))
    assert mapped.weights_source == loaded.weights_source
    assert Decoder(mapped).shape == Decoder(loaded).shape
    assert mapped.end_tokens() == loaded.end_tokens()
    with pytest.raises(SelfKnowError, match="--engine vllm"):
        Decoder(mapped).run(torch.ones(1, 1, dtype=torch.long))


def test_a_head_is_refused_on_other_weights(checkpoint, backbone, tmp_path):
    assert load_mapped(checkpoint, backbone=shutil.copytree(backbone, tmp_path / "same"))
    with pytest.raises(SelfKnowError, match="the weights differ"):
        load_mapped(checkpoint, backbone=tiny.save_backbone(tmp_path / "other", seed=1))


@pytest.mark.parametrize("family", ["mamba", "qwen3_5_text", "gemma3"])
def test_other_kinds_of_model_are_refused(backbone_of, family):
    with pytest.raises(SelfKnowError, match="softmax attention in every layer"):
        load_mapped(backbone_of(family))


def test_adapters_must_be_merged_first(updated):
    with pytest.raises(SelfKnowError, match="selfknow export"):
        load_mapped(updated)
