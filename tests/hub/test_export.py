import ast
import json
import shutil
import sys

import pytest
import tiny
import torch
from hub.exports import config_of, score, untrained
from huggingface_hub import constants, try_to_load_from_cache
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Mxfp4Config

import selfknow
from selfknow import SelfKnowError
from selfknow.cli.main import main
from selfknow.hub import remote_code
from selfknow.jobs.folders import new_checkpoint
from selfknow.modeling import shipped
from selfknow.modeling.writer import write_light


@pytest.mark.parametrize("light", [False, True])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_selfknow_opens_an_export_with_its_own_classes(family, light, export_of, checkpoint_of):
    folder = export_of(family, light)
    assert type(selfknow.load_model(folder)).__module__ == "selfknow.modeling.families"
    assert score(folder) == score(checkpoint_of(family))
    assert (folder / "model.safetensors").exists() != light
    config = config_of(folder)
    assert config["auto_map"] == {
        "AutoModelForCausalLM": f"modeling_selfknow.SelfKnow{config['architectures'][0]}"
    }


def test_a_full_export_outlives_its_backbone_and_keeps_its_dtype(backbone, tmp_path):
    half = tmp_path / "half"
    AutoModelForCausalLM.from_pretrained(backbone, dtype=torch.bfloat16).save_pretrained(half)
    tiny.tokenizer().save_pretrained(half)
    trained = selfknow.fit(model=half, data=tiny.graded_records(), out=tmp_path / "head", epochs=1)
    expected = score(trained)
    out = selfknow.export(model=trained, out=tmp_path / "out")
    shutil.rmtree(half)
    assert {t.dtype for t in load_file(out / "model.safetensors").values()} == {torch.bfloat16}
    assert score(out) == expected
    assert config_of(out)["selfknow"]["backbone"]["id"] == "half"
    assert not [path for path in out.iterdir() if str(tmp_path).encode() in path.read_bytes()]


def test_mxfp4_is_dequantised_in_a_full_export_only(tmp_path):
    packed = tiny.save_backbone(tmp_path / "packed", "gpt_oss", intermediate_size=32)
    tensors = {}
    for name, tensor in load_file(packed / "model.safetensors").items():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            shape = len(tensor), tensor.shape[2], tensor.shape[1] // 32
            tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.full(shape, 123, dtype=torch.uint8)
        else:
            tensors[name] = tensor.bfloat16()
    save_file(tensors, packed / "model.safetensors", metadata={"format": "pt"})
    changes = {"quantization_config": {"quant_method": "mxfp4"}, "dtype": "bfloat16"}
    (packed / "config.json").write_text(json.dumps(config_of(packed) | changes))
    # Left packed, the weights would have transformers fetch kernels from the Hub.
    unpack = {"quantization_config": Mxfp4Config(dequantize=True)}
    model = selfknow.load_model(packed, new_head=True, **unpack)
    with new_checkpoint(tmp_path / "head", "train") as folder:
        write_light(model, folder)
        tiny.tokenizer().save_pretrained(folder)

    full = selfknow.export(model=tmp_path / "head", out=tmp_path / "full")
    light = selfknow.export(model=tmp_path / "head", out=tmp_path / "light", light=True)
    assert "quantization_config" not in config_of(full)
    assert config_of(light)["quantization_config"] == changes["quantization_config"]
    assert all(t.is_floating_point() for t in load_file(full / "model.safetensors").values())
    ids = torch.arange(3, 30)[None]
    unpacked = selfknow.load_model(full)
    torch.testing.assert_close(unpacked(ids).logits, model(ids).logits)
    mask = ids > 20
    torch.testing.assert_close(unpacked.score(ids, None, mask), model.score(ids, None, mask))


def test_no_model_means_the_starter_with_its_backbones_tokenizer(
    checkpoint, tmp_path, monkeypatch, capsys
):
    starter = tmp_path / "shipped" / "starter"
    shutil.copytree(checkpoint, starter, ignore=shutil.ignore_patterns("tokenizer*", "chat_*"))
    monkeypatch.setattr(shipped, "STARTER", starter)
    monkeypatch.setattr(shipped, "SHIPPED", starter.parent)
    assert main(["export", "--out", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'out'}\n"
    assert score(tmp_path / "out") == score(checkpoint)


def test_the_real_starter_exports(tmp_path, monkeypatch):
    named = config_of(shipped.STARTER)["selfknow"]["backbone"]
    cached = try_to_load_from_cache(named["id"], "model.safetensors", revision=named["revision"])
    if not isinstance(cached, str):
        pytest.skip(f"{named['id']} is not in the Hub cache")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    out = selfknow.export(out=tmp_path / "out", light=True)
    assert config_of(out)["selfknow"]["backbone"].items() >= named.items()
    assert f"base_model: {named['id']}" in (out / "README.md").read_text()
    assert score(out) == score(None)


def test_an_export_replaces_an_earlier_one_whole(checkpoint, export_of, tmp_path):
    out = shutil.copytree(export_of("qwen3"), tmp_path / "out")
    selfknow.export(model=out, out=out)
    assert score(out) == score(checkpoint)
    selfknow.export(model=checkpoint, out=out, light=True)
    assert not (out / "model.safetensors").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_light_export_never_replaces_the_weights_that_it_names(export_of, tmp_path):
    full = shutil.copytree(export_of("qwen3"), tmp_path / "full")
    light = selfknow.export(model=full, out=tmp_path / "light", light=True)
    for source in (full, light):
        with pytest.raises(SelfKnowError, match="holds the backbone's weights"):
            selfknow.export(model=source, out=full, light=True)
    assert score(light) == score(full)


def test_a_failed_export_leaves_nothing(checkpoint, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr("selfknow.hub.export.write_card", full_disk)
    with pytest.raises(SelfKnowError, match="No space"):
        selfknow.export(model=checkpoint, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_bad_input(checkpoint, backbone, tmp_path):
    with pytest.raises(SelfKnowError, match="--out is required"):
        selfknow.export(model=checkpoint)
    with pytest.raises(SelfKnowError, match="no correctness head"):
        selfknow.export(model=backbone, out=tmp_path / "out")
    mine = untrained(backbone, tmp_path / "mine")
    with pytest.raises(SelfKnowError, match="not part of a selfknow checkpoint"):
        selfknow.export(model=checkpoint, out=mine)


def test_a_peft_adapter_is_refused_with_the_advice_to_merge_it(backbone, tmp_path):
    stock = AutoModelForCausalLM.from_pretrained(backbone)
    adapted = get_peft_model(stock, LoraConfig(r=2, target_modules=["q_proj"]))
    adapted.save_pretrained(tmp_path / "alone")
    adapted.save_pretrained(shutil.copytree(backbone, tmp_path / "both"))
    data = tiny.graded_records()
    head = selfknow.fit(model=tmp_path / "both", data=data, out=tmp_path / "head", epochs=1)
    for source in (tmp_path / "alone", tmp_path / "both", head):
        with pytest.raises(SelfKnowError, match=r"holds a LoRA adapter.*merge_and_unload"):
            selfknow.export(model=source, out=tmp_path / "out")
    assert score(selfknow.export(model=head, out=tmp_path / "out", light=True)) == score(head)


def test_flattened_code_imports_only_siblings_and_what_transformers_brings():
    files = remote_code.flatten()
    allowed = {*sys.stdlib_module_names, "torch", "jinja2", "transformers", "safetensors", "triton"}
    for text in files.values():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert f"{node.module}.py" in files
            elif isinstance(node, ast.ImportFrom):
                assert node.module.partition(".")[0] in allowed
            elif isinstance(node, ast.Import):
                assert {alias.name.partition(".")[0] for alias in node.names} <= allowed
    assert "selfknow_kernels_attention_triton.py" in files  # imported inside a function
    assert "selfknow_modeling_writer.py" not in files


@pytest.mark.parametrize(
    "line", ["import selfknow.errors", "from selfknow import errors", "from selfknow.data import x"]
)
def test_an_import_that_cannot_travel_stops_the_export(line, tmp_path, monkeypatch):
    (tmp_path / "selfknow/modeling").mkdir(parents=True)
    for name in ("families", "pipeline"):
        (tmp_path / f"selfknow/modeling/{name}.py").write_text(line)
    monkeypatch.setattr(remote_code, "_SOURCE", tmp_path)
    with pytest.raises(RuntimeError, match="cannot"):
        remote_code.flatten()
