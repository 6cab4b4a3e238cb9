import pytest
import torch

from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.options import ModelOptions
from selfknow.train.linear import standardisation
from selfknow.train.lora import StageConfig, add_lora, save_adapter
from selfknow.train.steering import TokenChoice, _input_vectors, steer


def test_a_reading_fits_at_the_choice_and_is_quiet_at_other_tokens():
    torch.manual_seed(0)
    at_choice = 1 + torch.randn(400, 16) / 4
    at_choice[:, 2:8] = 1  # for the constant
    at_choice[:, 1] = at_choice[:, 0]  # either would do there, but only one is quiet elsewhere
    elsewhere = torch.randn(400, 16) / 100
    elsewhere[:, 0] = 5
    wanted = at_choice[:, 0] - 1.5
    moments = [part.T @ part / len(part) for part in elsewhere.chunk(2, dim=1)]

    read = torch.cat(_input_vectors(at_choice, standardisation(at_choice)[1], wanted, moments, 1))

    assert torch.stack([at_choice @ read, wanted]).corrcoef()[0, 1] > 0.9
    assert (elsewhere @ read).abs().max() < 0.05


@pytest.mark.parametrize("family", ["qwen3", "gemma2", "olmo2", "qwen3_5_text"])
def test_the_choice_moves_as_wanted_on_new_texts(backbone_of, tmp_path, family):
    """Gemma 2 and OLMo-2 normalise attention's output, which is where the change is added."""
    base = Checkpoint.of(ModelOptions(model=backbone_of(family), dtype="float32"))
    save_adapter(add_lora(base.open().model, StageConfig(rank=2), 0), tmp_path / "adapter")
    texts = [[100 + n, *[20 + n % 2] * 4, 5] for n in range(96)]
    choice, wanted = TokenChoice("", [30, 31], [0.5, -0.5], [30, 7]), torch.tensor([0.5, -0.5] * 32)
    runner = base.then("sft", tmp_path / "adapter").open()
    solved = steer(runner, tmp_path, choice, texts[:64], lambda *_: wanted, None)

    models = (checkpoint.open().model for checkpoint in (base, base.then("sft", solved)))
    before, after = (model(torch.tensor(texts[64:])).logits[:, -1] for model in models)
    moved = (after - before)[:, 30] - (after - before)[:, 31]
    assert (moved * wanted[:32] > 0).float().mean() > 0.9
    assert 0.5 < moved @ wanted[:32] / wanted[:32].square().sum() < 1.2  # the fit is shrunk
