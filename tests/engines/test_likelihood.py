import pytest
import tiny
import torch

import selfknow
from selfknow.engines.likelihood import log_likelihoods, pack, predict, runs_within

SHARED = list(range(10, 30))  # longer than any sliding window
TEXTS = [[*SHARED, 40, 41, 42], [*SHARED, 40, 43], [*SHARED[:5], *range(60, 80)], [7, 8]]
STARTS = [20, 21, 3, 1]


@pytest.mark.parametrize("family", tiny.FAMILIES + tiny.OTHER_FAMILIES)
def test_a_packed_batch_gives_what_each_text_does_alone(backbone_of, family):
    model = selfknow.load_model(backbone_of(family))
    predicted = predict(model, TEXTS, STARTS, temperature=0.7)
    found, entropies = predicted.log_probs(), predicted.entropies()
    for ids, start, values, entropy in zip(TEXTS, STARTS, found, entropies, strict=True):
        logits = model(torch.tensor([ids])).logits[0, start - 1 : -1] / 0.7
        alone = torch.distributions.Categorical(logits=logits)
        expected = alone.log_prob(torch.tensor(ids[start:]))
        torch.testing.assert_close(values, expected, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(entropy, alone.entropy(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", ["qwen3", "gemma2", "olmo2", "gemma3"])
def test_what_texts_share_is_packed_once(backbone_of, family):
    inputs, _ = pack(selfknow.load_model(backbone_of(family)), TEXTS)
    assert inputs["input_ids"].shape == (1, 20 + 3 + 1 + 20 + 2)


def test_texts_within_a_window_that_has_no_layer_types_are_still_packed(backbone_of):
    model, texts = selfknow.load_model(backbone_of("mistral")), [[*SHARED[:7], n] for n in (40, 41)]
    packed = pack(model, texts)
    assert packed.inputs["input_ids"].shape == (1, 9)
    alone = model(torch.tensor(texts)).logits[:, -1]
    found = packed.logits(model, torch.tensor(packed.ends))
    torch.testing.assert_close(found, alone, rtol=1e-4, atol=1e-4)


def test_texts_on_both_sides_of_where_positions_are_rescaled_are_refused(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    changes = {"rope_parameters": rope, "original_max_position_embeddings": 16, "head_dim": 8}
    model = selfknow.load_model(tiny.save_backbone(tmp_path, "phi3", **changes))
    with pytest.raises(selfknow.SelfKnowError, match="rescales its positions past 16"):
        predict(model, TEXTS, STARTS)


def test_many_prompts_take_several_packs_and_keep_their_order(backbone):
    model = selfknow.load_model(backbone)
    items = [([10 + i] * 300, [[5], [6, 7]]) for i in range(4)]
    alone = [log_likelihoods(model, [item])[0] for item in items]
    torch.testing.assert_close(log_likelihoods(model, items), alone, rtol=1e-4, atol=1e-4)


def test_runs_stay_within_the_budget_unless_one_item_is_over_it():
    assert list(runs_within(10, [11, 5, 5, 1], int)) == [[11], [5, 5], [1]]
    assert list(runs_within(10, [], int)) == []
