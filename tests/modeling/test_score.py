import pytest
import tiny
import torch
from tiny import padded
from torch.testing import assert_close

import selfknow
from selfknow import SelfKnowError

families = pytest.mark.parametrize("family", tiny.FAMILIES)
SAME = {"atol": 1e-4, "rtol": 0}


def random_texts():
    generator = torch.Generator().manual_seed(0)
    shapes = [(31, 20), (7, 3), (18, 18), (1, 0), (12, 0)]  # the third has an empty response
    return [
        (torch.randint(3, 300, (n,), generator=generator).tolist(), start) for n, start in shapes
    ]


@families
def test_a_score_is_the_same_alone_padded_and_reloaded(backbone_of, family, tmp_path):
    torch.manual_seed(0)
    model, texts = selfknow.load_model(backbone_of(family), new_head=True), random_texts()
    alone = torch.cat(
        [
            model.score(torch.tensor([ids]), response_mask=torch.arange(len(ids))[None] >= start)
            for ids, start in texts
        ]
    )
    assert alone.dtype == torch.float32
    assert alone.std() > 1e-2
    for side in ("left", "right"):
        assert_close(model.score(*padded(texts, side)), alone, **SAME)
    for name in ("once", "twice"):
        model.save_pretrained(tmp_path / name)
        model = selfknow.load_model(tmp_path / name)
        assert_close(model.score(*padded(texts, "left")), alone, **SAME)


def test_the_last_assistant_turn_is_found_and_its_closing_is_ignored(checkpoint):
    model, tokenizer = selfknow.load_model(checkpoint), tiny.tokenizer()
    prompt = tokenizer.encode(model.build_prompt(tokenizer, "What colour is it?"))
    ids = prompt + tokenizer.encode("The answer is red.")
    expected = model.score(*padded([(ids, len(prompt))], "right"))
    for closing in ("", "<|im_end|>", "<|im_end|>\n", "<|im_end|><|im_end|>"):
        assert_close(model.score(torch.tensor([ids + tokenizer.encode(closing)])), expected)
    assert not torch.allclose(model.score(*padded([(ids, len(prompt) - 9)], "right")), expected)


def test_a_template_that_opens_with_the_end_token_and_marks_turns_with_text(tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["?\n"])  # as in OLMo-2, a question's end merges with the next mark
    tokenizer.chat_template = (
        "{{ eos_token }}{% for m in messages %}[{{ m.role }}]\n{{ m.content }}"
        "{{ eos_token if m.role == 'assistant' else '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}[assistant]\n{% endif %}"
    )
    tokenizer.save_pretrained(tiny.save_backbone(tmp_path / "base", vocab_size=len(tokenizer)))
    head = selfknow.fit(model=tmp_path / "base", data=tiny.graded_records(), out=tmp_path / "head")
    sk, questions = selfknow.load(head), ["Who?", "Which planet painted it"]
    expected = pytest.approx(sk.score(questions, ["Green."] * 2), abs=1e-5)
    texts = [sk.model.build_prompt(tokenizer, question) + "Green." for question in questions]
    assert sk.model.score(tokenizer(texts).input_ids).tolist() == expected
    for pad in (tokenizer.pad_token, tokenizer.eos_token):
        tokenizer.pad_token = pad
        ids = tokenizer(texts, padding=True, padding_side="left").input_ids
        assert sk.model.score(ids).tolist() == expected


def test_tokens_come_in_any_usual_form(checkpoint):
    model, tokenizer = selfknow.load_model(checkpoint), tiny.tokenizer()
    prompts = [model.build_prompt(tokenizer, question) for question in ("Who?", "Which planet?")]
    texts = [prompt + "The answer is red." for prompt in prompts]
    lists = tokenizer(texts).input_ids
    expected = torch.cat([model.score(torch.tensor([ids])) for ids in lists])
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    for given in (lists, list(map(torch.tensor, lists)), batch, batch.input_ids.numpy()):
        torch.testing.assert_close(model.score(given), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(model.score(**batch), expected, atol=1e-4, rtol=0)
    assert model.score(lists[0]) == model.score(torch.tensor(lists[0])) == expected[0]
    output = model.generate(torch.tensor(lists[:1]), max_new_tokens=2, return_dict_in_generate=True)
    assert model.score(output) == model.score(output.sequences)


def test_with_no_assistant_turn_every_token_is_response(checkpoint):
    model, ids = selfknow.load_model(checkpoint), torch.arange(10, 30)[None]
    with pytest.warns(UserWarning, match="no assistant turn"):
        found = model.score(ids)
    assert_close(found, model.score(ids, response_mask=torch.ones_like(ids)))


def test_the_head_stays_float32_on_a_bfloat16_backbone(checkpoint):
    model, batch = selfknow.load_model(checkpoint), padded(random_texts(), "left")
    exact = model.score(*batch)
    for low in (selfknow.load_model(checkpoint, dtype=torch.bfloat16), model.to(torch.bfloat16)):
        assert low.lm_head.weight.dtype == torch.bfloat16
        assert {p.dtype for p in low.correctness_head.parameters()} == {torch.float32}
        assert_close(low.score(*batch), exact, atol=0.15, rtol=0)


def test_an_overflow_gives_nan_for_that_row_alone(checkpoint):
    model = selfknow.load_model(checkpoint)
    texts = [([5, 6, 7, 8], 2), ([5, 6, 300, 8], 2)]
    before = model.score(*padded(texts, "right"))
    model.model.embed_tokens.weight.data[300] = torch.inf
    after = model.score(*padded(texts, "right"))
    assert after[0] == before[0]
    assert after[1].isnan()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((torch.ones(1, 1, 5, dtype=torch.long),), r"\[batch, tokens\]"),
        (("Who wrote it?",), "For text, use"),
        ((torch.ones(1, 5, dtype=torch.long), torch.ones(1, 4)), "attention_mask has shape"),
        ((torch.ones(1, 5, dtype=torch.long), torch.zeros(1, 5)), "no tokens"),
        ((torch.ones(1, 1025, dtype=torch.long), None, torch.ones(1, 1025)), "context of 1024"),
        ((torch.full((1, 3), 999), None, torch.ones(1, 3)), "outside the model's vocabulary"),
    ],
)
def test_bad_input_is_named(checkpoint, arguments, cause):
    with pytest.raises(SelfKnowError, match=cause):
        selfknow.load_model(checkpoint).score(*arguments)


def test_a_plain_backbone_gives_no_score(backbone):
    with pytest.raises(SelfKnowError, match="no correctness head"):
        selfknow.load_model(backbone).score(torch.ones(1, 3, dtype=torch.long))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@families
def test_a_gpu_scores_as_the_cpu_does(backbone_of, family):
    model = selfknow.load_model(backbone_of(family), new_head=True, dtype=torch.float32)
    batch = padded(random_texts(), "left")
    expected = model.score(*batch)
    assert_close(model.cuda().score(*(t.cuda() for t in batch)).cpu(), expected, **SAME)
