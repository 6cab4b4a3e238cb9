import torch

from selfknow.train.linear import standardisation
from selfknow.train.steering import _reading


def test_a_reading_fits_at_the_choice_and_is_quiet_at_other_tokens():
    torch.manual_seed(0)
    at_choice = 1 + torch.randn(400, 16) / 4
    at_choice[:, 2:8] = 1  # for the constant
    at_choice[:, 1] = at_choice[:, 0]  # either would do there, but only one is quiet elsewhere
    elsewhere = torch.randn(400, 16) / 100
    elsewhere[:, 0] = 5
    wanted = at_choice[:, 0] - 1.5
    moments = [part.T @ part / len(part) for part in elsewhere.chunk(2, dim=1)]

    read = torch.cat(_reading(at_choice, standardisation(at_choice)[1], wanted, moments))

    assert torch.stack([at_choice @ read, wanted]).corrcoef()[0, 1] > 0.9
    assert (elsewhere @ read).abs().max() < 0.05
