import json

import openai_server
import pytest
import tiny

import selfknow
from selfknow import SelfKnowError, Sentence
from selfknow.answering.hedging.phrases import PhraseMap
from selfknow.answering.hedging.rewriter import Hedger
from selfknow.answering.options import HedgeOptions
from selfknow.cli.main import main
from selfknow.labels.rules import grade_response

LEVELS = [hundredths / 100 for hundredths in range(101)]


def hedge(*sentences, **options):
    return Hedger(HedgeOptions(**options)).hedge([[Sentence(*s) for s in sentences]])[0]


@pytest.mark.parametrize("claim", ["The answer is Paris.", "Paris.", "Paris is its capital."])
def test_template_hedges_keep_the_claim_and_get_firmer(claim):
    hedger = Hedger(HedgeOptions())
    texts = hedger.hedge([[Sentence(claim, level)] for level in LEVELS])
    assert all(claim[1:] in text and "Paris" in text for text in texts)
    asked = {"question": "What is the capital of France?", "answers": ["Paris"]}
    assert all(grade_response(asked | {"response": text}) for text in set(texts))
    firmness = list(map(PhraseMap().decisiveness, texts))
    assert firmness == sorted(firmness)
    assert firmness == pytest.approx(LEVELS, abs=0.0251)
    assert len(set(texts)) == 20


def test_the_template_replaces_hedges_varies_its_phrases_and_flags_a_missing_confidence():
    assert hedge(("I think that it is Paris.", 1)) == "I am almost certain that it is Paris."
    assert hedge(("Maybe Baby.", 0.6)) == "It is more likely than not: Maybe Baby."
    assert hedge(("A.", 0.72), ("B.", 0.72)) == "It is likely: A. Probably: B."
    assert hedge(("Paris.", None)) == "I cannot say how sure I am: Paris."


@pytest.mark.parametrize(
    "claim", ["I Believe I Can Fly.", "It is possible to see it.", "Probably not.", "It's a Gift."]
)
def test_words_that_only_look_like_a_hedge_stay(claim):
    assert hedge((claim, 0.9))[:-1].endswith(claim[1:-1])


def test_a_users_map_is_binned_and_a_gap_takes_the_nearest_phrase(tmp_path):
    (tmp_path / "map.yaml").write_text("vielleicht: 0.2\nsicher: 1\n")
    texts = [hedge(("Paris.", c), hedge_map=tmp_path / "map.yaml") for c in (0, 0.5, 0.8)]
    assert texts == ["Vielleicht: Paris.", "Vielleicht: Paris.", "Sicher: Paris."]
    for bad in ({"sure": 90}, ["sure"], tmp_path / "missing.json"):
        with pytest.raises(SelfKnowError, match="phrase map"):
            hedge(("Paris.", 1), hedge_map=bad)
    with pytest.raises(SelfKnowError, match="need --hedge-model"):
        hedge(("Paris.", 1), hedge_style="for children")


@pytest.mark.parametrize(
    ("mode", "calls", "text"), [(None, 1, "So."), ("sentence", 2, "So. So."), ("polish", 3, "So.")]
)
def test_a_model_rewrites_with_the_style_and_a_capped_list_for_each_bin(mode, calls, text):
    phrases = {f"sure{i}": 1 for i in range(30)} | {"unsure": 0, "middling": 0.5}
    with openai_server.serve(lambda *_: openai_server.chat("So. #### And more")) as server:
        helper = {"hedge_model": "writer", "hedge_endpoint": server.url, "hedge_map": phrases}
        found = hedge(("A.", 1), ("B.", 0), **helper, hedge_style="a child", hedge_mode=mode)
    assert (found, len(server.requests)) == (text, calls)
    prompts = "".join(openai_server.last_turn(body) for _, body in server.requests)
    assert all(part in prompts for part in ("a child", "sure11", "0.00: unsure"))
    assert not any(part in prompts for part in ("sure12", "middling"))


def test_the_template_stands_in_for_a_failed_rewrite(caplog):
    with openai_server.serve(lambda *_: openai_server.chat("It rambles on and")) as server:
        found = hedge(("Paris.", 0.62), hedge_model="writer", hedge_endpoint=server.url)
    assert found == "I think: Paris."
    assert "template stands in" in caplog.text


def test_ask_words_the_heads_probability(checkpoint, capsys):
    sk = selfknow.load(checkpoint)
    plain = sk.ask("Which planet?")
    assert main(["ask", "Which planet?", "--model", str(checkpoint), "--hedge", "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert said["text"] == hedge((plain.text, plain.p_correct))
    with pytest.raises(SelfKnowError, match="cannot be streamed"):
        sk.stream("Which planet?", hedge=True)


def test_stored_responses_are_hedged(tmp_path, capsys):
    tagged = "<sentence>Rome.</sentence><confidence>0.62</confidence><sentence>Or Bari.</sent"
    rows = [{"response": tagged}, {"response": "Oslo.", "p_correct": 0.9}, {"response": "Bern."}]
    assert main(["rlmf", "hedge", "--data", str(tiny.write_jsonl(tmp_path / "r.jsonl", rows))]) == 0
    assert [json.loads(line)["hedged"] for line in capsys.readouterr().out.splitlines()] == [
        "I think: Rome. I cannot say how sure I am: Or Bari.",
        "I am confident: Oslo.",
        "I cannot say how sure I am: Bern.",
    ]
    with pytest.raises(SelfKnowError, match="No row has"):
        selfknow.rlmf.hedge(data=rows[2:])
