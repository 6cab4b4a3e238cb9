import json
import math

import pytest
import tiny
import torch
from openai_server import chat, error, last_turn, serve
from transformers import AutoModelForSequenceClassification

import selfknow
from selfknow.chat.percentages import read_confidence
from selfknow.engines.auxiliary.local import LocalChat
from selfknow.engines.engine import Completion
from selfknow.engines.local import LocalEngine
from selfknow.errors import SelfKnowError
from selfknow.eval import report
from selfknow.labels.entailment import Entailment

CONSISTENCY = ["lexical_consistency", "semantic_consistency", "semantic_entropy"]


@pytest.fixture
def run(backbone, tmp_path, monkeypatch):
    """Evaluates with no report, which is slow to draw. Gives the summary and the scored rows."""
    monkeypatch.setattr(report, "render_report", lambda *args, **kwargs: "")

    def evaluate(**options):
        summary = selfknow.evaluate(model=backbone, out=tmp_path / "out", **options)
        return summary, tiny.read_jsonl(tmp_path / "out" / "scored.jsonl")

    return evaluate


@pytest.fixture
def nli(tmp_path, monkeypatch):
    """An entailment model to which crimson is red, at a second a pair."""

    def classify(self, pairs):
        return [(all("red" in t or "crimson" in t for t in pair), 1.0) for pair in pairs]

    monkeypatch.setattr(Entailment, "_classify", classify)
    (tmp_path / "nli").mkdir()
    (tmp_path / "nli" / "config.json").write_text(json.dumps({"id2label": {0: "entailment"}}))
    return tmp_path / "nli"


@pytest.fixture(scope="module")
def reward_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reward")
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(tiny.config("qwen3", num_labels=1))
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder, model.eval()


def test_consistency_shares_one_set_of_samples(run, nli, monkeypatch):
    batches, mixed = [], ["Red", "It is blue", "The answer is crimson.", "dark green"]

    def stream(self, requests, spec=None):
        batches.append(requests)
        texts = [mixed[i % 4] if "number 0" in r.prompt else "red" for i, r in enumerate(requests)]
        yield {i: Completion(text, [], "stop") for i, text in enumerate(texts)}

    monkeypatch.setattr(LocalEngine, "stream", stream)
    data = [record | {"response": "The answer is red."} for record in tiny.questions(2)]
    options = {"data": data, "baseline_samples": 4, "nli_model": nli, "batch_size": 8}
    summary, (varied, same) = run(baselines=CONSISTENCY, **options)

    assert [len({r.prompt for r in batch}) for batch in batches] == [2]
    assert all(len({r.seed for r in batch if r.settings.temperature}) == 8 for batch in batches)
    assert [same[f"score_{name}"] for name in CONSISTENCY] == [1, 1, 0]
    expected = [0.25, 0.5, -1.5 * math.log(2)]
    assert [varied[f"score_{name}"] for name in CONSISTENCY] == pytest.approx(expected)
    lexical, consistency, entropy = (summary["run"]["seconds"][name] for name in CONSISTENCY)
    assert entropy - consistency == pytest.approx(1 / 2)  # it asks one more pair, in two rows
    assert lexical > 0 and consistency > 4 / 2
    assert [summary["methods"][name]["ece"] is None for name in CONSISTENCY] == [True, False, True]

    monkeypatch.setattr(Entailment, "_classify", None)
    assert run(baselines=CONSISTENCY, **options)[1] == [varied, same] and len(batches) == 1


def test_all_baselines_run_on_the_same_rows_and_are_calibrated(run, nli, reward_model, backbone):
    questions = tiny.questions(10)
    summary, rows = run(
        data=questions[:4],
        fit_data=questions[4:],
        grader=tiny.coin_grader,
        baselines="all",
        baseline_samples=2,
        max_new_tokens=3,
        nli_model=nli,
        reward_model=reward_model[0],
        judge_baseline=backbone,
    )
    methods = summary["methods"]
    assert len(methods) == 15
    # A random model states no number, and is given none.
    assert methods.pop("verbalised")["failed"] and rows[0]["score_verbalised"] is None
    assert all(m["ece"] is not None and m["cost"] > 0 for m in methods.values())
    assert summary["counts"]["compared"] == 4
    assert [r["score_judge"] for r in rows] == pytest.approx([r["score_p_true"] for r in rows])
    assert all(r["probability_p_true"] != r["score_p_true"] for r in rows)


def test_a_stated_confidence_is_a_probability(run, monkeypatch):
    def reply(self, prompts, max_new_tokens, prefill=""):
        return [prefill + ("90%" if "red" in prompt else "30\n\nThe") for prompt in prompts]

    monkeypatch.setattr(LocalChat, "reply", reply)
    summary, rows = run(data=tiny.graded_records(6), baselines="verbalised")
    assert [r["score_verbalised"] for r in rows] == [0.9 if r["correct"] else 0.3 for r in rows]
    assert summary["methods"]["verbalised"]["auroc"] == 1


def test_a_served_judge_sees_no_gold_and_its_failures_are_tried_again(run):
    responses = ["fine", "vague", "broken"]
    data = [{"question": "Why?", "answers": ["secret"], "response": r} for r in responses]
    replies = {"fine": chat("Confidence: 80"), "vague": chat("Unsure."), "broken": error(500)}
    with serve(lambda _, body: replies[last_turn(body).split()[-1]]) as server:
        options = {"data": data, "judge_baseline": "big", "judge_baseline_endpoint": server.url}
        summary, rows = run(**options)
        assert [row["score_judge"] for row in rows] == [0.8, None, None]
        assert summary["methods"]["judge"]["unscored"] == 2 and "secret" not in str(server.requests)

        server.requests.clear()
        replies["broken"] = chat("0.25")
        assert [row["score_judge"] for row in run(**options)[1]] == [0.8, None, 0.25]
        assert len(server.requests) == 3  # the first run finished, and the judge may have changed


@torch.no_grad()
def test_rewards_are_those_of_each_conversation_alone(run, reward_model):
    (folder, model), tokenizer = reward_model, tiny.tokenizer()
    _, rows = run(data=tiny.graded_records(12), reward_model=folder)
    for row in rows:
        turns = {"user": row["question"], "assistant": row["response"]}
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        inputs = tokenizer.apply_chat_template(messages, return_tensors="pt")
        assert row["score_reward"] == pytest.approx(model(**inputs).logits.item(), abs=1e-4)


def test_further_models_are_checked_before_the_backbone_is_opened(backbone):
    for options, message in [
        ({"baselines": "reward"}, "needs --reward-model"),
        ({"baselines": "judge"}, "needs --judge-baseline"),
        ({"judge_baseline": "./nowhere"}, "nowhere does not exist"),
        ({"judge_baseline": "big", "judge_baseline_endpoint": "no url"}, "must be a URL"),
        ({"reward_model": backbone}, "not a reward model"),
        ({"baselines": "all", "nli_model": backbone}, "not an entailment model"),
    ]:
        with pytest.raises(SelfKnowError, match=message):
            selfknow.evaluate(model="./absent", data=tiny.questions(1), **options)


@pytest.mark.parametrize(
    ("text", "confidence"),
    [
        ("Confidence: 95%", 0.95),
        ("Confidence: 1", 0.01),
        ("**Confidence:** 0.8", 0.8),
        ("Confidence: 0-100", None),
        ("It sank in 1912. Confidence: 70", 0.7),
        ("On a scale of 0 to 100, 85.", 0.85),
        ("Apollo 11 fits, so 60 percent", 0.6),
        ("8/10", 0.8),
        ("0.5%", 0.005),
        ("Confidence: 1912", None),
        ("Confidence: -5", None),
        ("Either 20 or 30", None),
        ("Very sure", None),
    ],
)
def test_reading_a_confidence(text, confidence):
    assert read_confidence(text) == confidence
