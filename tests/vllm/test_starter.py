"""The real starter inside vLLM."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import selfknow
from selfknow.modeling.shipped import STARTER

PASSAGE = "The tower was designed by Ada Quill, and opened in 1902. It is 40 metres tall."
ASKED = [("What is the capital of Italy?", None), ("Who designed the tower?", PASSAGE)]
ASKED += [("Good morning!", None)]


def test_its_scores_and_decisions_are_those_of_our_engine(serving):
    small = "-- --max-model-len 512 --max-num-batched-tokens 128 --max-num-seqs 4"
    with serving(STARTER, small) as served, ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda a: served.chat(a[0], context=a[1], max_tokens=12), ASKED))
        chunks = [chunk.choices[0] for chunk in served.chat(ASKED[0][0], stream=True)]
    own = selfknow.load(dtype="float32")
    for (question, context), reply in zip(ASKED, replies, strict=True):
        [choice], expected = reply.choices, own.ask(question, context=context, max_new_tokens=12)
        assert (choice.message.content, choice.caveat) == (expected.text, expected.caveat)
        assert (choice.decision, choice.certified) == (expected.decision, expected.certified)
        assert choice.p_correct == pytest.approx(expected.p_correct, abs=1e-4)
    assert replies[0].choices[0].certified and "unlike" in replies[2].choices[0].caveat
    steps = [step.p_correct for step in own.stream(ASKED[0][0])]
    assert [chunk.p_correct for chunk in chunks] == pytest.approx(steps, abs=1e-4)
