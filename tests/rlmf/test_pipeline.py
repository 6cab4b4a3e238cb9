import json

import pytest
import tiny
from train.test_processes import launch

import selfknow
from selfknow import SelfKnowError
from selfknow.cli.main import main
from selfknow.eval import evaluator
from selfknow.modeling.adapters import read_deltas
from selfknow.rlmf import pipeline
from selfknow.rlmf.config import choose_config
from selfknow.rlmf.evaluation.evaluator import RlmfEvaluator
from selfknow.rlmf.options import RlmfEvaluateOptions
from selfknow.rlmf.stages import warm_up
from selfknow.rlmf.stages.trainer import RlmfReward

QUICK = tiny.rlmf_settings()
GRPO = QUICK["grpo"]


def test_an_answer_has_sentences_and_can_be_hedged(stating, capsys):
    sk, question = selfknow.load(stating), tiny.questions(1)[0]["question"]
    answer = sk.ask(question)
    [sentence] = answer.sentences
    assert answer.text == sentence.text in ("red", "blue")
    assert (sentence.confidence in (0.25, 0.75), answer.p_correct) == (True, None)
    assert "".join(step.text for step in sk.stream(question)) == answer.text
    assert sk.ask(question, hedge=True).text.endswith(f": {answer.text}")
    assert sk.ask(question, max_new_tokens=12).sentences == ()
    assert main(["ask", question, "--model", str(stating)]) == 0
    assert capsys.readouterr().out == f"{answer.text}\nconfidence: {sentence.confidence}\n"


def test_grpo_its_baselines_and_its_export(stating, tmp_path, run_example):
    out = selfknow.rlmf.grpo(model=stating, out=tmp_path / "rl", **QUICK)
    deltas = read_deltas(out / "adapters" / "2-rlmf").values()
    assert all(delta.up.any() and delta.up.isfinite().all() for delta in deltas)

    settings = {"held_out": tiny.questions(5)[2:], "baselines": "all", **QUICK}
    results = selfknow.rlmf.evaluate(model=out, out=tmp_path / "results", **settings)
    with pytest.raises(SelfKnowError, match="differ from the checkpoint's RLMF in rank"):
        selfknow.rlmf.evaluate(model=out, **settings | {"grpo": GRPO | {"rank": 4}})
    methods = results["sets"]["held_out"]
    assert list(methods) == ["base", "metafaith", "sft", "plain_rl", "rlmf", "constant"]
    assert (methods["rlmf"]["invalid"], methods["base"]["invalid"]) == (0, None)
    assert "<img" in (tmp_path / "results" / "report.html").read_text()
    assert results["run"]["rivals"]["plain_rl"]["questions"] == 2

    scope = run_example(selfknow.export(model=out, out=tmp_path / "export"))
    [expected] = selfknow.generate(model=out, data=[{"question": "Who wrote Dracula?"}])
    assert scope["prompt"] == expected["prompt"]
    assert scope["output"][:10].tolist() == expected["response_ids"][:10]


WITNESS = """
import json, os, sys
from selfknow.cli.main import main
from selfknow.rlmf.stages.trainer import RlmfTrainer

score = RlmfTrainer._generate_and_score_completions

def noting(self, inputs):
    batch = score(self, inputs)
    with open(f"witness{os.environ['RANK']}.json", "w") as file:
        json.dump([list(set(own) - {0}) for own in batch["advantages"].tolist()], file)
    return batch

RlmfTrainer._generate_and_score_completions = noting
sys.exit(main())
"""


def test_a_group_that_spans_two_processes_gets_the_same_advantages(stating, tmp_path, monkeypatch):
    data = str(tiny.write_jsonl(tmp_path / "data.jsonl", QUICK["data"]))
    recipe = QUICK | {"data": data, "grpo": GRPO | {"group": 8, "max_steps": 1}, "device": "cpu"}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    (tmp_path / "witness.py").write_text(WITNESS)
    flags = ["--config", "recipe.yaml", "--model", stating, "--out", "two"]
    launch(tmp_path, "witness.py", "rlmf", "grpo", *flags)
    halves = [json.loads((tmp_path / f"witness{rank}.json").read_text()) for rank in (0, 1)]

    made = []
    monkeypatch.setattr(pipeline, "RlmfReward", lambda *a: made.append(RlmfReward(*a)) or made[-1])
    selfknow.rlmf.grpo(model=stating, out=tmp_path / "one", **recipe)
    assert list(map(len, halves)) == [4, 4]
    expected = zip(made[0].advantages, made[0].word_advantages, strict=True)
    for found, both in zip(halves[0] + halves[1], expected, strict=True):
        assert sorted(found) == pytest.approx(sorted(set(both) - {0}), abs=1e-3)
    assert len(set(made[0].advantages)) > 2


def test_a_failing_grader_is_counted_and_leaves_the_gradient_finite(stating, tmp_path, caplog):
    def grader(record):
        return 1 / 0 if record["response"] == "blue" else True

    settings = QUICK | {"grpo": GRPO | {"group": 8}}
    out = selfknow.rlmf.grpo(model=stating, out=tmp_path / "rl", grader=grader, **settings)
    assert "got no reward" in caplog.text
    assert all(delta.up.isfinite().all() for delta in read_deltas(out / "adapters/2-rlmf").values())


def test_a_run_in_which_nothing_parses_stops_early_and_keeps_its_warm_up(shallow, tmp_path):
    sft = {"epochs": 2, "rank": 2, "length_instruction": True, "validation_share": 0.5}
    settings = QUICK | {
        "sft": sft,
        "grpo": GRPO | {"max_steps": 50, "epochs": 50, "max_new_tokens": 90},
    }
    with pytest.raises(SelfKnowError, match="after 3 steps, since no output parsed"):
        selfknow.rlmf.run(model=shallow, out=tmp_path / "out", **settings)
    out = selfknow.rlmf.sft(model=shallow, out=tmp_path / "out", **settings)
    losses = selfknow.load_model(out).selfknow.tuned.training["sft"]["validation_loss"]
    assert (
        len(losses) == len(list((tmp_path / "out.work").glob("adapter-*/adapter_config.json"))) == 2
    )


def test_a_warm_up_target_is_judged_against_the_other_samples(shallow, tmp_path, monkeypatch):
    sample = RlmfEvaluator.sample

    def scripted(*arguments):
        [group, *_] = groups = sample(*arguments)
        for row, text in zip(group, [" red. It is big.", " red.", " blue."], strict=True):
            row.record.update(response=text, finish_reason="stop")
        return groups[:1]

    def shown(stage, *_):
        texts = [stage.runner.tokenizer.decode(e.ids[-len(e.weights) :]) for e in stage.examples]
        raise KeyboardInterrupt(texts)

    monkeypatch.setattr(RlmfEvaluator, "sample", scripted)
    monkeypatch.setattr(warm_up.SupervisedStage, "train", shown)
    settings = QUICK | {"model": shallow, "out": tmp_path / "out"}
    with pytest.raises(SelfKnowError, match="every answer takes 9 tokens or more"):
        selfknow.rlmf.sft(**settings | {"grpo": {"max_new_tokens": 9}})
    with pytest.raises(KeyboardInterrupt) as stop:
        selfknow.rlmf.sft(**settings | {"grpo": {"max_sentences": 2, "max_new_tokens": 200}})
    red = "<sentence> The answer is red. </sentence><confidence> 0.55 </confidence>"
    big = "<sentence> It is big. </sentence><confidence> 0.05 </confidence>"
    assert stop.value.args[0] == [f"{red}{big}<|im_end|>", f"{red}<|im_end|>"]


def test_selection_takes_both_ends_and_leaves_out_what_has_no_rating(shallow, monkeypatch):
    ratings = iter([0.5, None, 0.9, 0.1, 0.6, 0.0, 0.95, None])
    settings = {"model": shallow, **QUICK, "data": tiny.questions(8), "keep": 4}
    settings["grpo"] = {"max_new_tokens": 4}
    active = selfknow.rlmf.select(**settings, selection="active")
    assert len(active) == 4
    assert all(0 <= row["selection_score"] <= 1 for row in active)
    draws = [selfknow.rlmf.select(**settings, selection="random", seed=s) for s in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]
    with pytest.raises(SelfKnowError, match="None of the 8 candidates got a score"):
        monkeypatch.setattr(evaluator, "read_confidence", lambda _: None)
        selfknow.rlmf.select(**settings)
    monkeypatch.setattr(evaluator, "read_confidence", lambda _: next(ratings))
    chosen = selfknow.rlmf.select(**settings)
    assert [row["selection_score"] for row in chosen] == [0.9, 0.1, 0.0, 0.95]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"held_out": tiny.questions(1)}, "overlaps --data"),
        ({"data": [{"question": "Why?"}]}, "no gold"),
        ({"selection": "random"}, "needs --keep"),
        ({"agreement_endpoint": "http://127.0.0.1:1/v1"}, "needs --agreement"),
        ({"max_length": 20}, "sft: a max_length of 20"),
        ({"grpo": {"normalise_z": "yes"}}, "In grpo: normalise_z must be one of"),
    ],
)
def test_bad_input_is_refused_before_any_work(shallow, tmp_path, changes, message):
    with pytest.raises(SelfKnowError, match=message):
        selfknow.rlmf.run(model=shallow, out=tmp_path / "out", **QUICK | changes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["llama-3.1-8b-instruct", "qwen3-8b"])
def test_the_papers_recipes_hold_its_settings(name, request):
    path = request.config.rootpath / "recipes" / "rlmf" / f"{name}.yaml"
    settings = choose_config(RlmfEvaluateOptions.build(path), 8e9, 2000)
    sft, grpo = settings.sft, settings.grpo
    assert (sft.rank, sft.alpha, sft.learning_rate, sft.batch, sft.epochs) == (32, 64, 3e-5, 8, 5)
    assert (grpo.group, grpo.batch, grpo.kl, grpo.steps(700)) == (32, 2, 0.1, 1500)
