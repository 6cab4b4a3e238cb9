import json
from dataclasses import replace

import pytest

import selfknow
from selfknow.answering.decisions import certified_threshold
from selfknow.engines.runner import Runner
from selfknow.modeling.config import Certificate, SelfKnowConfig
from selfknow.modeling.loading import load_tokenizer

QUESTION = "What colour is box number 1?"
USER = {"role": "user", "content": QUESTION}


@pytest.fixture(scope="module")
def parts(checkpoint):
    model = selfknow.load_model(checkpoint)
    tasks = dict(model.selfknow.tasks)
    model.selfknow.certificate = Certificate(0.6, 0.2, 0.95, tasks, 100, 40, 2)
    return model, load_tokenizer(checkpoint)


def threshold(parts, record, **changes):
    trivia = replace(parts[0].selfknow.tasks["trivia"], **changes)
    runner = Runner(*parts, tasks={"trivia": trivia})
    return certified_threshold(runner, runner.row(dict(record)))


def test_the_threshold_applies_to_the_certified_way_of_asking(parts):
    model, tokenizer = parts
    own = model.build_prompt(tokenizer, QUESTION)
    for record in ({"messages": [USER]}, {"question": QUESTION, "prompt": own}):
        assert threshold(parts, record) == 0.6
    assert threshold(parts, {"question": QUESTION}, top_p=0.5) == 0.6  # greedy all the same
    spare = model.config.max_position_embeddings - len(tokenizer.encode(own))
    assert threshold(parts, {"question": QUESTION + "~" * (spare - 3)}) == 0.6


@pytest.mark.parametrize(
    ("record", "changes"),
    [
        ({"task": "math"}, {}),
        ({"choices": ["red", "blue"]}, {}),
        ({"sample": 1}, {}),
        ({"prompt": "Colour?"}, {}),
        ({"messages": [{"role": "system", "content": "Be brief."}, USER]}, {}),
        ({"messages": [USER, {"role": "assistant", "content": "Red."}, USER]}, {}),
        ({}, {"temperature": 0.5}),
        ({}, {"max_new_tokens": 4}),
        ({}, {"system_prompt": "Guess."}),
        ({}, {"template_kwargs": {"enable_thinking": True}}),
    ],
)
def test_it_applies_to_no_other(parts, record, changes):
    assert threshold(parts, {"question": QUESTION, **record}, **changes) is None


def test_the_certificate_is_stored_optional_and_tied_to_the_head(parts):
    block = parts[0].selfknow
    stored = json.loads(json.dumps(block.to_dict()))
    assert SelfKnowConfig.from_dict(stored, "here").certificate == block.certificate
    assert block.without_head(block.backbone).certificate is None
    stored["certificate"]["threshold"] = "high"
    with pytest.raises(selfknow.SelfKnowError, match="damaged"):
        SelfKnowConfig.from_dict(stored, "here")
    del stored["certificate"]
    assert SelfKnowConfig.from_dict(stored, "here").certificate is None
