"""The decoding loop, against the stock `generate` and against a second pass over its text."""

from collections import Counter
from random import Random

import pytest
import tiny
import torch
from torch.testing import assert_close

import selfknow
from selfknow.chat.prompts import TaskSettings
from selfknow.engines.engine import Request
from selfknow.engines.local import LocalEngine
from selfknow.engines.sampling import next_tokens
from selfknow.heads.signals import QuestionMarks, SignalSpec
from selfknow.modeling.collect import collect_signals
from selfknow.modeling.texts import Text

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
MARKS = QuestionMarks((1,), (2,), tuple(range(3, 30)), (), ())
SPECS = {
    "response": SignalSpec((1, 4), (0, 1, 2, 5), confidence=True, sources=MARKS),
    "rows": SignalSpec((1, 4), (0, 1, 2, 5), confidence=True, last_hidden=True),
    "maps": SignalSpec(last_hidden=True, map_layers=(3, 4), grid=6),
}


def prompts():
    """A long shared prefix, tails of unlike lengths (two longer than the prefix), and a repeat."""
    rng = Random(0)
    prefix = [rng.randrange(3, 300) for _ in range(30)]
    made = [prefix + [rng.randrange(3, 300) for _ in range(n)] for n in (1, 5, 9, 45, 3, 38)]
    return [*made, made[1]]


def generate(engine, requests, spec=None):
    done = {i: c for step in engine.stream(requests, spec) for i, c in step.items()}
    return [done[i] for i in range(len(requests))]


def engine_for(folder, device="cpu"):
    model = selfknow.load_model(folder, dtype=torch.float32).to(device)
    model.generation_config.eos_token_id = list(range(2, 50))  # so that rows end at unlike steps
    return LocalEngine(model, tiny.tokenizer())


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_greedy_text_is_the_stock_models(backbone_of, family):
    engine = engine_for(backbone_of(family))
    requests = [Request("", ids, TaskSettings(max_new_tokens=12)) for ids in prompts()]
    completions = generate(engine, requests)
    assert len({len(done.ids) for done in completions}) > 1
    for ids, done in zip(prompts(), completions, strict=True):
        stock = engine.model.generate(torch.tensor([ids]), max_new_tokens=12)[
            0, len(ids) :
        ].tolist()
        stopped = stock[-1] in engine.model.generation_config.eos_token_id
        assert done.ids == (stock[:-1] if stopped else stock)
        assert done.finish_reason == ("stop" if stopped else "length")


def test_short_prompts_do_not_pay_for_a_long_one(backbone):
    engine, shapes = engine_for(backbone), []
    engine.model.get_input_embeddings().register_forward_pre_hook(
        lambda module, inputs: shapes.append(tuple(inputs[0].shape))
    )
    generate(engine, [Request("", ids, TaskSettings(max_new_tokens=1)) for ids in prompts()])
    assert shapes == [(1, 30), (2, 36), (6, 9)]


def test_a_response_may_outgrow_the_caches_spare_room(backbone):
    engine, ids = engine_for(backbone), prompts()[0]
    engine.model.generation_config.eos_token_id = 2
    [done] = generate(engine, [Request("", ids, TaskSettings(max_new_tokens=80))])
    assert len(done.ids) > 70
    assert (
        ids + done.ids == engine.model.generate(torch.tensor([ids]), max_new_tokens=80).tolist()[0]
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("family", ["qwen3", "gpt_oss"])
def test_signals_kept_while_decoding_equal_a_second_pass(backbone_of, family, spec, device):
    engine, settings = (
        engine_for(backbone_of(family), device),
        TaskSettings(max_new_tokens=6, temperature=1.0),
    )
    requests = [Request("", ids, settings, seed) for seed, ids in enumerate(prompts())]
    completions = generate(engine, requests, SPECS[spec])
    assert {done.finish_reason for done in completions} == {"stop", "length"}
    for prompt, done in zip(prompts(), completions, strict=True):
        text = Text(prompt + done.ids, len(prompt), len(prompt + done.ids))
        again = collect_signals(engine.model, [text], SPECS[spec]).unbind()[0]
        assert_close(done.signals, again, atol=1e-3, rtol=1e-3)


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(backbone):
    engine, settings = engine_for(backbone), TaskSettings(max_new_tokens=6, temperature=1.0)
    requests = [Request("", ids, settings, seed) for seed, ids in enumerate(prompts())]
    together = [done.ids for done in generate(engine, requests)]
    assert together == [generate(engine, [request])[0].ids for request in requests]
    assert together[1] != together[-1]


@pytest.mark.parametrize(
    ("decoding", "expected"),
    [
        ({"temperature": 0.0}, [0, 1, 0, 0]),
        ({"temperature": 1.0}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ({"temperature": 1.0, "top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"temperature": 1.0, "top_p": 0.8}, [0, 4 / 9, 2 / 9, 3 / 9]),
    ],
)
def test_tokens_are_drawn_as_the_settings_say(decoding, expected):
    draws = 4000
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log().expand(draws, -1)
    counts = Counter(
        next_tokens(logits, [TaskSettings(**decoding)] * draws, [Random(0)] * draws).tolist()
    )
    assert [counts[token] / draws for token in range(4)] == pytest.approx(expected, abs=0.025)
    assert all(expected[token] for token in counts)
