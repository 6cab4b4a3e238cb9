import pytest
import tiny
import torch

import selfknow


@pytest.mark.skipif(torch.accelerator.is_available(), reason="a GPU takes the stored precision")
@pytest.mark.parametrize(
    ("stored", "instructions", "expected"),
    [
        (torch.bfloat16, {"avx512_bf16": True}, torch.bfloat16),
        (torch.float16, {"amx_bf16": True}, torch.bfloat16),
        (torch.bfloat16, {"avx2": True, "avx512_bf16": False}, torch.float32),
        (torch.float32, {"avx512_bf16": True}, torch.float32),
    ],
)
def test_the_default_precision_on_a_cpu(stored, instructions, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: instructions)
    tiny.auto_class("llama").from_config(tiny.config("llama")).to(stored).save_pretrained(tmp_path)
    assert selfknow.load_model(tmp_path).dtype == expected
    assert selfknow.load_model(tmp_path, dtype=torch.float32).dtype == torch.float32
