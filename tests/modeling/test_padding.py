import pytest
import tiny
import torch
from torch.testing import assert_close

import selfknow
from selfknow.chat.turns import TurnMarks
from selfknow.modeling.padding import SpecialTokens

QUESTIONS = ["Why?", "Why so?", "Which planet painted the colour of box number 12345?"]


@pytest.mark.parametrize("pad", ["<|endoftext|>", "<|im_end|>"])  # SmolLM2 pads with its end token
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("masked", [False, True])
def test_a_padded_row_scores_as_it_does_alone(checkpoint, pad, side, masked):
    model, tokenizer = selfknow.load_model(checkpoint), tiny.tokenizer()
    tokenizer.pad_token = pad
    texts = [model.build_prompt(tokenizer, q) + "The answer is red.<|im_end|>" for q in QUESTIONS]
    alone = torch.cat([model.score(tokenizer(t, return_tensors="pt").input_ids) for t in texts])
    ids = tokenizer(texts, return_tensors="pt", padding=True, padding_side=side).input_ids
    ids = torch.nn.functional.pad(ids, (0, 2), value=tokenizer.pad_token_id)  # as `generate` does
    mask = ids != tokenizer.pad_token_id if masked else None
    assert_close(model.score(ids, mask), alone, atol=1e-5, rtol=0)


def own(ids, mask=None, *, pad=(), bos=()):
    marks = TurnMarks(user=[7, 8], assistant=[[2, 7, 9]], closing=[2], end=[2])
    kept = SpecialTokens(pad, bos, {2, 3}, marks).own_tokens(ids, mask)
    return [token for token, keep in zip(ids, kept, strict=True) if keep]


TEXT = [7, 8, 50, 2, 7, 9, 60, 2]


def test_padding_that_the_config_does_not_name():
    assert own([5, 5, *TEXT, 5]) == TEXT
    assert own([5, 1, *TEXT], bos={1}) == [1, *TEXT]
    assert own([5, *TEXT]) == [5, *TEXT]  # it may be the template's own


def test_a_first_token_is_kept_only_where_prompts_start_with_it():
    assert own([3, 3, *TEXT], bos={3}) == TEXT  # Qwen
    assert own([2, 2, 2, *TEXT], bos={2}) == [2, *TEXT]  # it is BOS, end and padding at once
    assert own([2, 2, 1, *TEXT], bos={1, 2}) == [1, *TEXT]


def test_padding_between_prompt_and_response_goes():
    for pad in (2, 3):
        ids = [*TEXT[:6], pad, pad, *TEXT[6:]]
        assert own(ids, [token != pad for token in ids]) == TEXT


def test_a_true_mask_is_obeyed():
    assert own([2, *TEXT, 2], [0, *[1] * len(TEXT), 0]) == TEXT
    assert own(TEXT, [1, 1, 0, 1, 1, 1, 1, 1]) == [7, 8, 2, 7, 9, 60, 2]


def test_the_prompts_mask_extended_with_ones():
    assert own([3, *TEXT, 3, 3], [0, *[1] * (len(TEXT) + 2)]) == TEXT
    # The tokenizer pads with one token, and `generate` with another.
    assert own([4, *TEXT, 5, 5], [0, *[1] * (len(TEXT) + 2)]) == TEXT
