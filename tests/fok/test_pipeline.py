import json
import shutil

import openai_server
import pytest
import tiny
import torch
from peft import PeftModel
from train.test_processes import launch

import selfknow
from selfknow import SelfKnowError
from selfknow.cli.main import main
from selfknow.eval.evaluator import Evaluator
from selfknow.fok.config import choose_config
from selfknow.fok.evaluation.measure import warn_of_silence
from selfknow.fok.options import FokRunOptions
from selfknow.fok.questions import read_questions
from selfknow.fok.stages import fgpo
from selfknow.fok.stages.head import _on_the_answer
from selfknow.modeling.adapters import read_deltas
from selfknow.train import grpo
from selfknow.train.sft import SupervisedStage

STAGES = ["op_sft", "kd_ft", "warm_up", "fgpo"]


def adapters(folder):
    return json.loads((folder / "config.json").read_text())["selfknow"]["backbone"]["adapters"]


def recipe(folder, **changes):
    """Flags and a recipe, which serve every stage."""
    settings = tiny.fok_settings(grader=f"{tiny.__file__}:coin_grader", **changes)
    settings["data"] = str(tiny.write_jsonl(folder / "data.jsonl", settings["data"]))
    (folder / "recipe.yaml").write_text(json.dumps(settings))
    return ["--config", str(folder / "recipe.yaml")]


@pytest.fixture
def by_length(monkeypatch):
    """A random model's outputs all earn the same, from which nothing can be learnt."""
    calls = []

    def rewards(rows):
        calls.append(rows)
        return [(len(row.record["response"]), False) for row in rows]

    monkeypatch.setattr(fgpo, "FokReward", lambda *_: rewards)
    return calls


@pytest.mark.parametrize("family", ["gpt_oss", "phi3", "qwen3_moe", "qwen3_5_text", "gemma3"])
def test_other_families_go_through_every_stage(backbone_of, tmp_path, by_length, family):
    """With experts, fused projections, a sliding window, recurrent layers or a vision tower."""
    backbone, settings = backbone_of(family), tiny.fok_settings(baselines="elical")
    out = selfknow.fok.run(model=backbone, out=tmp_path / "out", **settings)
    assert [adapter["stage"] for adapter in adapters(out)] == STAGES
    stock = tiny.auto_class(family).from_pretrained(backbone)
    for folder in sorted((out / "adapters").iterdir()):
        assert all(delta.up.any() for delta in read_deltas(folder).values())
        stock = PeftModel.from_pretrained(stock, folder).merge_and_unload()
    ids = torch.arange(10, 30)[None]
    ours = selfknow.load_model(out, dtype="float32")(ids).logits
    torch.testing.assert_close(ours, stock(ids).logits, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("family", ["gpt2", "mamba"])
def test_a_model_that_takes_no_adapter_is_refused_before_any_work(backbone_of, tmp_path, family):
    with pytest.raises(SelfKnowError, match=f"Cannot fine-tune .*{family}.*o_proj"):
        selfknow.fok.run(model=backbone_of(family), out=tmp_path / "out", **tiny.fok_settings())
    assert not list(tmp_path.iterdir())


def test_stages_alone_and_a_killed_run_give_the_same_adapters(
    shallow, tmp_path, by_length, monkeypatch, capsys
):
    flags, model = recipe(tmp_path, save_seconds=0), shallow
    for stage in ("op-sft", "kd-ft", "fgpo"):
        out = tmp_path / stage
        assert main(["fok", stage, *flags, "--model", str(model), "--out", str(out)]) == 0
        assert capsys.readouterr().out == f"{out}\n"
        model = out
    assert len(list((tmp_path / "op-sft").glob("adapters/1-op_sft/states/*"))) == 1
    assert selfknow.load(tmp_path / "kd-ft").ask("Which planet?").decision is None

    sample = grpo.PolicyTrainer._sample

    def dying(self, *arguments):
        if len(by_length) == 3 and self.state.global_step == 1 and not died:
            died.append(True)
            raise KeyboardInterrupt
        return sample(self, *arguments)

    died = []
    monkeypatch.setattr(grpo.PolicyTrainer, "_sample", dying)
    run = ["fok", "run", *flags, "--model", str(shallow), "--out", str(tmp_path / "whole")]
    assert [main(run), main(run)] == [130, 0]
    assert len(by_length) == 4
    assert adapters(tmp_path / "whole") == adapters(model)
    assert "| FGPO" in capsys.readouterr().out


def test_the_probe_is_a_stage_that_the_card_names_and_a_flag_leaves_out(
    shallow, tmp_path, by_length
):
    flags = ["fok", "run", *recipe(tmp_path, data=tiny.questions(24)), "--model", str(shallow)]
    flags += ["--work-dir", str(tmp_path / "work")]
    for name, more in (("with", []), ("without", ["--no-probe"])):
        assert main([*flags, *more, "--out", str(tmp_path / name)]) == 0
        stages = [*STAGES[:3], *["verdict_probe"] * (not more), "fgpo"]
        results = json.loads((tmp_path / name / "metrics.json").read_text())
        assert list(results["sets"]["update"]) == ["base", *stages]
        export = selfknow.export(model=tmp_path / name, out=tmp_path / f"{name}-export")
        assert ("The probe is not in" in (export / "README.md").read_text()) == (not more)
    assert adapters(tmp_path / "with")[:3] == adapters(tmp_path / "without")[:3]


def test_one_command_leaves_a_model_with_a_head(shallow, tmp_path, by_length):
    out, settings = tmp_path / "out", tiny.fok_settings(head_data=tiny.questions(68))
    sums = [row | {"task": "math"} for row in tiny.questions(68)]
    for data, cause in ((tiny.questions(9), "has 1 questions"), (sums, "of the same tasks")):
        with pytest.raises(SelfKnowError, match=cause):
            selfknow.fok.run(model=shallow, out=out, **settings | {"head_data": data})
    assert not by_length
    for _again in range(2):
        selfknow.fok.run(model=shallow, out=out, **settings)
    shutil.rmtree(tmp_path / "out.work")
    sk = selfknow.load(out)
    assert len(sk.model.selfknow.trained_on) == 42  # of 60 new questions, 18 are to certify on
    assert 0 < sk.score("What colour is box number 99?", "red") < 1
    assert sk.model.weights_source.stages == STAGES and (out / "report.html").is_file()
    assert "fgpo" in sk.model.selfknow.tuned.results["sets"]["update"]


def test_for_the_head_a_users_grader_sees_the_answer_alone():
    response = "<think>Is it red?</think><answer>yes</answer><response>blue</response>"
    grade = _on_the_answer(lambda record: record["response"] == "blue")
    assert grade({"response": response, "prompt": "", "reply_format": "verdict"})


def test_two_processes_train_what_one_does(shallow, tmp_path):
    flags = [*recipe(tmp_path, data=tiny.questions(24)), "--model", str(shallow), "--device", "cpu"]
    (tmp_path / "witness.py").write_text(WITNESS)
    launch(tmp_path, "witness.py", "fok", "run", *flags, "--out", "two")
    first, second = (json.loads((tmp_path / f"witness{rank}.json").read_text()) for rank in (0, 1))
    assert first["world"] == second["world"] == 2
    assert first["policy"] == second["policy"] > 0
    assert first["rows"] == second["rows"] == 2 * 4  # half of two steps of eight completions
    assert all(
        len(d.down) == 1 for d in read_deltas(tmp_path / "two/adapters/4-verdict_probe").values()
    )

    assert main(["fok", "op-sft", *flags, "--out", str(tmp_path / "one")]) == 0
    one, two = (read_deltas(tmp_path / name / "adapters/1-op_sft") for name in ("one", "two"))
    torch.testing.assert_close(one, two, rtol=0, atol=2e-2)


WITNESS = """
import json, os, sys
import torch.distributed as dist
from selfknow.cli.main import main
from selfknow.train import grpo
from selfknow.fok.stages import fgpo

save, seen = grpo.save_adapter, []

def rewards(rows):
    seen.extend(rows)
    return [(len(row.record["response"]), False) for row in rows]

def noting(model, *rest):
    total = sum(p.abs().sum().item() for name, p in model.named_parameters() if "lora_B" in name)
    with open(f"witness{os.environ['RANK']}.json", "w") as file:
        json.dump({"world": dist.get_world_size(), "policy": total, "rows": len(seen)}, file)
    save(model, *rest)

grpo.save_adapter, fgpo.FokReward = noting, lambda *_: rewards
sys.exit(main())
"""


def test_a_corrector_on_a_server_is_asked_once_about_each_wrong_response(shallow, tmp_path):
    def answer(route, body):
        response = openai_server.last_turn(body).rpartition("Response: ")[2]
        said = {"correct": False, "span": response, "replacement": "red"}
        return openai_server.chat(json.dumps(said))

    settings = tiny.fok_settings(model=shallow, out=tmp_path / "out", corrector="big")
    with openai_server.serve(answer) as server:
        out = selfknow.fok.op_sft(**settings, corrector_endpoint=server.url)
    counts = selfknow.load_model(out).selfknow.tuned.training["op_sft"]
    assert counts["corrections"] == len(server.requests) == 8
    with pytest.raises(SelfKnowError, match="corrected none of 8 wrong responses, 8 unparsable"):
        selfknow.fok.op_sft(**settings | {"corrector": "self"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": [*tiny.questions(2), {"question": "Why?"}]}, "no gold `answers`.*row 3"),
        ({"held_out": [{"question": "what colour is BOX number 3", "answers": ["x"]}]}, "overlaps"),
        ({"auxiliary": tiny.questions(10), "held_out": tiny.questions(10)[9:]}, "--auxiliary in 1"),
        ({"auxiliary": tiny.questions(2)}, "Every question of --auxiliary"),
        ({"max_length": 8}, "op_sft: a max_length of 8 cuts off every supervised token"),
        ({"fgpo": {"max_length": 50}}, "fgpo: a max_length of 50"),
        ({"kd_ft": {"rnk": 2}}, "In kd_ft: Unknown setting 'rnk'. Try 'rank'"),
        ({"fgpo": {"group": 1}}, "In fgpo: group must be at least 2"),
        ({"baselines": "prob,oracle"}, "Unknown baseline 'oracle'"),
        ({"retention": tiny.questions(1)}, "choices"),
        ({"corrector": "./missing"}, "does not exist"),
        ({"reason_judge_endpoint": "http://127.0.0.1:1/v1"}, "needs --reason-judge"),
    ],
)
def test_bad_input_is_refused_before_any_work(shallow, tmp_path, changes, message):
    with pytest.raises(SelfKnowError, match=message):
        selfknow.fok.run(model=shallow, out=tmp_path / "out", **tiny.fok_settings(**changes))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("verdict", "message"), [(False, "one class in every knowledge state"), (True, "nothing to")]
)
def test_labels_of_one_class_stop_the_run(shallow, tmp_path, verdict, message):
    settings = tiny.fok_settings(grader=lambda record: verdict)
    with pytest.raises(SelfKnowError, match=message):
        selfknow.fok.run(model=shallow, out=tmp_path / "out", **settings)


@pytest.mark.parametrize("name", ["qwen2.5-7b-instruct", "qwen3-8b"])
def test_the_papers_recipes_hold_its_settings(name, request):
    options = FokRunOptions.build(request.config.rootpath / "recipes" / "fok" / f"{name}.yaml")
    settings = choose_config(options, 7e9, 5000, 6000)
    stages = settings.op_sft, settings.kd_ft, settings.fgpo
    assert [(s.rank, s.alpha, s.learning_rate, s.batch, s.epochs) for s in stages] == [
        (64, 128, 2e-5, 64, 1),
        (16, 32, 1e-5, 64, 1),
        (16, 64, 5e-7, 64, 1),
    ]
    assert (settings.samples, settings.states, settings.warm_up.epochs) == (32, 7, 0)


@pytest.mark.parametrize(
    ("parameters", "auxiliary", "anchored"), [(1e8, 10, True), (1e8, 0, False), (7e9, 10, False)]
)
def test_a_small_model_is_anchored_to_its_auxiliary_answers(parameters, auxiliary, anchored):
    settings = choose_config(FokRunOptions.build(), parameters, 100, 100 + auxiliary)
    assert bool(settings.op_sft.anchor) == anchored


def test_only_an_anchored_update_is_gone_over_more_often():
    alone, anchored = (choose_config(FokRunOptions.build(), 1e8, 96, n).op_sft for n in (96, 288))
    assert (alone.epochs, anchored.epochs) == (2.5, 5)


def test_kd_ft_holds_a_share_of_every_states_answers(shallow, tmp_path, monkeypatch):
    settings, stages, train = tiny.fok_settings(model=shallow), [], SupervisedStage.train
    monkeypatch.setattr(SupervisedStage, "train", lambda s, *a: stages.append(s) or train(s, *a))
    settings["model"] = selfknow.fok.op_sft(**settings, out=tmp_path / "taught")
    settings["kd_ft"] = settings["kd_ft"] | {"anchor": 1}
    selfknow.fok.kd_ft(**settings, out=tmp_path / "out")
    examples = stages[-1].examples
    held, judged = ([e.state for e in examples if bool(e.held) == each] for each in (True, False))
    assert held == judged
    assert len(set(held)) > 1


def test_a_resume_on_another_day_or_with_less_memory_trains_nothing_again(shallow, tmp_path):
    model = shutil.copytree(shallow, tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ strftime_now('%f') }}" + tiny.CHAT_TEMPLATE)
    settings = tiny.fok_settings(model=model, out=tmp_path / "out")
    first = adapters(selfknow.fok.kd_ft(**settings))
    settings["kd_ft"] = settings["kd_ft"] | {"micro_batch": 1}
    assert adapters(selfknow.fok.kd_ft(**settings)) == first
    assert len(list((tmp_path / "out.work").glob("adapter-*"))) == 1


def test_an_edited_grader_does_not_reuse_the_policy_that_the_old_one_rewarded(shallow, tmp_path):
    def version(body):
        (tmp_path / "own.py").write_text(f"def grade(row):\n    return {body}\n")
        options = FokRunOptions(model=shallow, grader=f"{tmp_path / 'own.py'}:grade")
        return Evaluator(options, tmp_path).grader_version

    assert version("True") != version("'red' in row['response']") != version("True")
    assert version("True") == version("True")


def test_plain_sft_continues_the_prompts_lead_in(shallow, tmp_path, monkeypatch):
    def shown(stage, *_):
        raise KeyboardInterrupt(stage.runner.tokenizer.decode(stage.examples[0].ids))

    monkeypatch.setattr(SupervisedStage, "train", shown)
    with pytest.raises(KeyboardInterrupt, match=r"assistant\nThe answer is red\.<\|im_end\|>$"):
        selfknow.fok.evaluate(model=shallow, baselines="plain_sft", **tiny.fok_settings())


def test_repeats_of_a_question_share_their_gold_only_if_its_letters_agree():
    rows = [
        {"question": "Metal?", "choices": ["Iron", "Wood"], "answers": ["A"]},
        {"question": "Metal?", "choices": ["Wood", "Iron"], "answers": ["B"]},
        {"question": "Who?", "answers": ["Stoker"]},
        {"question": "who", "answers": ["Bram Stoker"]},
    ]
    update = read_questions(FokRunOptions(data=rows)).update
    assert [record["answers"] for record in update] == [["A"], ["Stoker", "Bram Stoker"]]


def test_less_data_is_gone_over_more_often():
    few, many = (choose_config(FokRunOptions(), 1e8, n, n).op_sft.epochs for n in (20, 5000))
    assert few > many >= 1


def test_only_sampled_verdicts_may_come_in_an_odd_group():
    def chosen(**fgpo):
        return choose_config(FokRunOptions(fgpo=fgpo), 1e8, 400, 400).fgpo

    assert chosen(group=3, estimator="sampled").group == 3
    with pytest.raises(SelfKnowError, match="In fgpo: group must be even"):
        chosen(group=3)


@pytest.mark.parametrize(("declined", "warned"), [(9, True), (8, False)])
def test_a_model_that_declines_what_it_knows_is_warned_of(declined, warned, caplog):
    known = [{"correct": True, "declined": i < declined} for i in range(10)]
    warn_of_silence([*known, *[{"correct": False, "declined": True}] * 90])
    assert ("declines 9 of the 10" in caplog.text, bool(caplog.text)) == (warned, warned)
