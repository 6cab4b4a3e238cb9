import torch

from selfknow.train.steering import _PACK_TOKENS, _packs, _reading


def test_a_reading_fits_at_the_choice_and_is_quiet_at_other_tokens():
    torch.manual_seed(0)
    at_choice = 1 + torch.randn(400, 16) / 4
    at_choice[:, 2:8] = 1  # for the constant
    at_choice[:, 1] = at_choice[:, 0]  # either would do there, but only one is quiet elsewhere
    elsewhere = torch.randn(400, 16) / 100
    elsewhere[:, 0] = 5
    wanted = at_choice[:, 0] - 1.5
    moments = [part.T @ part / len(part) for part in elsewhere.chunk(2, dim=1)]

    read = torch.cat(_reading(at_choice, wanted, moments))

    assert torch.stack([at_choice @ read, wanted]).corrcoef()[0, 1] > 0.9
    assert (elsewhere @ read).abs().max() < 0.05


def test_long_texts_are_packed_apart():
    texts = [[0] * size for size in (_PACK_TOKENS + 1, _PACK_TOKENS - 5, 5, 1)]
    assert list(_packs(texts)) == [texts[:1], texts[1:3], texts[3:]]
