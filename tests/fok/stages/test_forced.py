import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from selfknow.fok.stages.forced import Advantages, Fork, find_verdict, forced_advantages


def pair(yes):
    return [Fork(3, yes), Fork(3, 1 - yes)]


def push(forks, rewards, exact):
    """The gradient on the logit of yes, by the mean over one pair of advantage × log p."""
    yes, no = forced_advantages(forks, rewards, exact)
    return (yes.verdict * forks[1].probability - no.verdict * forks[0].probability) / 2


@pytest.mark.parametrize("logit", [-4.0, 0.0, 1.5])
def test_the_exact_estimator_gives_the_expected_rewards_gradient(logit):
    logit = torch.tensor(logit, requires_grad=True)
    (2.0 * logit.sigmoid() - 1.0 * (1 - logit.sigmoid())).backward()
    found = push(pair(logit.sigmoid().item()), [2.0, -1.0], exact=True)
    assert found == pytest.approx(logit.grad.item(), rel=1e-4)


def test_regret_does_not_fade_where_the_model_declines_what_it_knows():
    assert push(pair(0.001), [2.0, -1.0], exact=True) < 0.01
    assert push(pair(0.001), [2.0, -1.0], exact=False) > 2.9


def test_regret_is_at_rest_at_a_half_where_both_verdicts_earn_the_same_on_average():
    known = 2.5 / 5.5  # of questions that the model cannot tell apart

    def mean_push(yes):
        can, cannot = (push(pair(yes), own, exact=False) for own in ([2, -1], [-2, 0.5]))
        return known * can + (1 - known) * cannot

    assert mean_push(0.5) == pytest.approx(0) and mean_push(0.4) > 0 > mean_push(0.6)


@pytest.mark.parametrize("lost", [None, float("nan")])
def test_a_pair_with_a_lost_reward_is_left_out(lost):
    found = forced_advantages(pair(0.5) * 2, [lost, 9.0, 2.0, -1.0], exact=False)
    assert found == [Advantages(), Advantages(), Advantages(verdict=6), Advantages()]


def test_a_rollout_with_no_verdict_is_set_against_the_others():
    *_, broken = forced_advantages([*pair(0.5), Fork(), Fork()], [2, 0, -1, -1], exact=False)
    assert broken == Advantages(-1, -1, -1)


@pytest.mark.parametrize(
    ("text", "place", "verdicts"),
    [
        ("no <answer> no </answer>", 2, "yes no"),
        ("<answer> Yes </answer>", 1, "Yes No"),
        ("<answer> NO </answer>", None, ""),  # there is no such token as YES
        ("<answer> yes", None, ""),
        ("<answer> </answer> <answer> yes </answer>", None, ""),
    ],
)
def test_the_verdict_is_forced_as_the_model_spells_it(text, place, verdicts):
    words = ["?", "<answer>", "</answer>", "yes", "no", "Yes", "No", "NO"]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, unk_token="?")
    expected = place and (place, tokenizer.encode(verdicts))
    assert find_verdict(tokenizer, tokenizer.encode(text)) == expected
