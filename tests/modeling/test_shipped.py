import json

import pytest

from selfknow.modeling.loading import load_tokenizer, load_weightless
from selfknow.modeling.shipped import SHIPPED, STARTER, locate


@pytest.mark.parametrize("folder", sorted(SHIPPED.iterdir()), ids=lambda folder: folder.name)
def test_a_backbones_id_means_its_shipped_head_at_that_heads_revision(folder):
    backbone = json.loads((folder / "config.json").read_bytes())["selfknow"]["backbone"]
    name, revision = backbone["id"], backbone["revision"]
    assert locate(name) == locate(name.lower()) == locate(name, revision) == str(folder)
    assert locate(name, "main") == locate(name, with_head=False) == name
    block = load_weightless(name).selfknow  # which downloads nothing
    assert (block.head["kind"], block.certificate.confidence) == ("selfknow", 0.95)
    assert (folder / "head.safetensors").stat().st_size < 12e6


def test_no_name_means_the_starter_and_a_folder_means_itself(tmp_path, monkeypatch):
    name = "HuggingFaceTB/SmolLM2-360M-Instruct"
    assert locate(None) == locate(name) == str(STARTER)
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir(parents=True)
    assert locate(name) == name


def test_a_shipped_head_takes_its_tokenizer_from_a_backbone_that_has_moved(backbone):
    assert load_tokenizer(backbone=backbone).get_vocab() == load_tokenizer(backbone).get_vocab()
