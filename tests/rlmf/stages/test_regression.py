import pytest
import torch

from selfknow import Sentence
from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.options import ModelOptions
from selfknow.rlmf.config import WarmUpConfig
from selfknow.rlmf.stages.confidence import centre, digit_loss, regression_loss, tenths_tokens
from selfknow.rlmf.stages.warm_up import Target, tagged_example
from selfknow.train.sft import within_length


def test_the_likeliest_digit_is_that_of_the_mean_and_not_the_commonest():
    logits = torch.zeros(12, requires_grad=True)  # the last two are no digits
    optimiser = torch.optim.Adam([logits], lr=0.2)
    for _ in range(200):
        optimiser.zero_grad()
        sum(digit_loss(logits.log_softmax(0)[:10], g, 0.15) for g in (0, 0, 0, 0.8, 1)).backward()
        optimiser.step()
    assert logits.argmax() == 3
    assert logits.softmax(0)[10:].sum() < 0.01


def test_each_tenths_digit_is_fitted_as_a_number_and_as_nothing_else(shallow):
    runner = Checkpoint.of(ModelOptions(model=shallow)).open()
    config, weights = WarmUpConfig(spread=0.15, answer_weight=0.25), {0: 2.0, 4: 3.0}
    sentences = [Sentence("0.05 é", 0.1), Sentence("red", 1.0)]
    example, tokens = (
        tagged_example(runner, "Why?", Target(0, sentences, {}), weights, config),
        tenths_tokens(runner),
    )
    first, second = example.digits
    assert (first[1:], second[1:]) == ((0.1, 2.0), (1.0, 3.0))
    assert [example.ids[digit.place] for digit in example.digits] == [tokens[1], tokens[9]]
    by_token = list(zip(example.ids[-len(example.weights) :], example.weights, strict=True))
    assert runner.tokenizer.decode([i for i, w in by_token if w == 0]) == "19"
    assert runner.tokenizer.decode([i for i, w in by_token if w == 0.25]) == "0.05 é red"

    [cut] = within_length([example], second.place, "SFT")
    log_probs = runner.model(torch.tensor([cut.ids])).logits[0].log_softmax(-1)
    own = log_probs[range(len(cut.ids) - 1), cut.ids[1:]][-len(cut.weights) :]
    digit = 2 * digit_loss(log_probs[first.place - 1, tokens], 0.1, 0.15)
    loss = regression_loss(tokens, 0.15, runner.model, runner.model, [cut])
    assert loss.item() == pytest.approx((digit - own @ torch.tensor(cut.weights)).item(), rel=1e-4)


def test_a_tenth_is_closed_below_and_the_last_holds_one():
    assert list(map(centre, (0, 0.3, 0.7, 1))) == [0.05, 0.35, 0.75, 0.95]
