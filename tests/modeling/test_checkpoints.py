import json
import runpy
import shutil
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

import selfknow
from selfknow import SelfKnowError
from selfknow.modeling.fingerprint import first_difference, take_fingerprint

GNOSIS_FORMAT = Path(__file__).resolve().parents[3] / "shared" / "gnosis-format"
IDS = torch.arange(10, 30)[None]


@pytest.fixture
def copy(checkpoint, tmp_path):
    return Path(shutil.copytree(checkpoint, tmp_path / "copy"))


def edit_block(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config["selfknow"])
    (folder / "config.json").write_text(json.dumps(config))


def edit_tensors(path, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path, metadata={"format": "pt"})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.pop("probe.weight"), "probe.weight .* is missing"),
        (lambda t: t.update(mix=torch.ones(7)), r"mix .* has shape \[7\]"),
        (lambda t: t.update(extra=torch.ones(1)), "extra .* is not part of this head"),
        (lambda t: t["mix"].fill_(torch.nan), "mix .* holds NaN"),
    ],
)
def test_a_damaged_head_tensor_is_named(copy, change, cause):
    edit_tensors(copy / "head.safetensors", change)
    with pytest.raises(SelfKnowError, match=cause):
        selfknow.load_model(copy)


def test_a_head_file_that_is_cut_short_or_absent_is_named(copy):
    head = copy / "head.safetensors"
    head.write_bytes(head.read_bytes()[:-100])
    with pytest.raises(SelfKnowError, match="damaged or cut short"):
        selfknow.load_model(copy)
    head.unlink()
    with pytest.raises(SelfKnowError, match="lacks its head"):
        selfknow.load_model(copy)


def test_a_newer_format_and_a_damaged_block_are_refused(copy):
    edit_block(copy, lambda block: block.pop("turns"))
    with pytest.raises(SelfKnowError, match=r"block .* is damaged"):
        selfknow.load_model(copy)
    edit_block(copy, lambda block: block.update(format_version=99))
    with pytest.raises(SelfKnowError, match=r"version 99.*Upgrade selfknow to a newer release\.$"):
        selfknow.load_model(copy)


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"seed": 1}, "weights differ"), ({"hidden_size": 64}, "hidden_size is 64")],
)
def test_a_head_refuses_another_backbone(checkpoint, tmp_path, other, cause):
    with pytest.raises(SelfKnowError, match=f"another backbone.*{cause}"):
        selfknow.load_model(checkpoint, backbone=tiny.save_backbone(tmp_path, **other))


def test_a_head_file_from_another_checkpoint_is_refused(copy, checkpoint_of):
    shutil.copy(checkpoint_of("gpt_oss") / "head.safetensors", copy)
    with pytest.raises(SelfKnowError, match="trained on another backbone"):
        selfknow.load_model(copy)


def test_a_backbone_that_moved_can_be_pointed_to(copy, backbone):
    expected = selfknow.load_model(copy).score(IDS, response_mask=IDS > 20)
    edit_block(copy, lambda block: block["backbone"].update(id="./gone"))
    with pytest.raises(SelfKnowError, match="backbone is out of reach"):
        selfknow.load_model(copy)
    moved = selfknow.load_model(copy, backbone=backbone)
    assert moved.score(IDS, response_mask=IDS > 20) == expected


def test_a_backbone_needs_all_its_tensors_and_in_safetensors(tmp_path):
    weights = tiny.save_backbone(tmp_path) / "model.safetensors"
    edit_tensors(weights, lambda tensors: tensors.pop("model.norm.weight"))
    with pytest.raises(SelfKnowError, match=r"lacks 1 .*model\.norm\.weight"):
        selfknow.load_model(tmp_path)
    torch.save(load_file(weights), tmp_path / "pytorch_model.bin")
    weights.unlink()
    with pytest.raises(SelfKnowError, match="safetensors only"):
        selfknow.load_model(tmp_path)


def test_what_is_no_supported_model_is_named(tmp_path, copy):
    with pytest.raises(SelfKnowError, match="does not exist"):
        selfknow.load(tmp_path / "absent")
    with pytest.raises(SelfKnowError, match=r"no config\.json"):
        selfknow.load(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "novel"}')
    with pytest.raises(SelfKnowError, match="family 'novel', which this transformers does not"):
        selfknow.load(tmp_path)
    for path in copy.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(SelfKnowError, match="no tokenizer files"):
        selfknow.load(copy)
    assert selfknow.load_model(copy).correctness_head is not None


def test_flash_attention_names_its_package_where_it_is_absent(backbone, monkeypatch):
    monkeypatch.setattr("selfknow.modeling.pretrained.is_flash_attn_2_available", lambda: False)
    with pytest.raises(ImportError, match="pip install flash-attn"):
        selfknow.load_model(backbone, attn_implementation="flash_attention_2")


@pytest.mark.skipif(not GNOSIS_FORMAT.is_dir(), reason="../shared/gnosis-format is absent")
@pytest.mark.parametrize("family", ["qwen3", "gpt_oss"])
@pytest.mark.parametrize("sharded", [False, True])
def test_released_gnosis_checkpoints_give_the_golden_scores(tmp_path, family, sharded):
    script = runpy.run_path(str(GNOSIS_FORMAT / "make_checkpoint.py"))
    script["write"](GNOSIS_FORMAT / f"{family}.json", tmp_path)
    if sharded:
        tensors = load_file(tmp_path / "model.safetensors")
        places = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(tensors)}
        for shard in set(places.values()):
            part = {name: t for name, t in tensors.items() if places[name] == shard}
            save_file(part, tmp_path / shard, metadata={"format": "pt"})
        index = {"metadata": {}, "weight_map": places}
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
        (tmp_path / "model.safetensors").unlink()
    model = selfknow.load_model(tmp_path, dtype=torch.float32)
    if sharded:
        model.save_pretrained(tmp_path / "ours")
        model = selfknow.load_model(tmp_path / "ours", dtype=torch.float32)

    cases = json.loads((GNOSIS_FORMAT / f"{family}.json").read_text())["cases"]
    cases = cases[:2] if sharded else cases
    texts = [script["token_ids"](case["length"], model.config.vocab_size) for case in cases]
    ids, mask, _ = tiny.padded([(text, 0) for text in texts], "left" if sharded else "right")
    expected = torch.tensor([case["probability"] for case in cases])
    torch.testing.assert_close(model.score(ids, mask), expected, atol=5e-5, rtol=0)


def test_a_change_to_any_tensor_shows_in_the_fingerprint(backbone):
    model = selfknow.load_model(backbone)
    for tensor in model.parameters():
        before = take_fingerprint(model)
        tensor.data += 0.1
        assert first_difference(before, take_fingerprint(model))


def test_a_fine_tuned_backbone_is_saved_without_its_stale_head(checkpoint, tmp_path):
    model = selfknow.load_model(checkpoint)
    assert not any(p.requires_grad for p in model.correctness_head.parameters())
    model.model.layers[1].mlp.up_proj.weight.data += 0.1
    with pytest.warns(UserWarning, match="without the head"):
        model.save_pretrained(tmp_path)
    assert selfknow.load_model(tmp_path).correctness_head is None


def test_a_head_that_no_longer_fits_can_be_replaced(checkpoint, tmp_path):
    other = tiny.save_backbone(tmp_path, seed=1)
    model = selfknow.load_model(checkpoint, backbone=other, new_head=True)
    assert model.selfknow.backbone.fingerprint == take_fingerprint(model)
    assert not model.selfknow.results
