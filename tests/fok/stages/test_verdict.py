import pytest
import tiny
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from selfknow.eval.metrics import auroc
from selfknow.fok.options import FgpoOptions
from selfknow.fok.pipeline import FokPipeline
from selfknow.fok.stages import verdict
from selfknow.fok.stages.warm_up import attempts
from selfknow.modeling.adapters import read_deltas
from selfknow.train.sft import SupervisedStage, whole_turn
from selfknow.train.steering import _read


def asked(numbers):
    words = ("zzzz zzzz zzzz zzzz", "qqqq qqqq qqqq qqqq")
    return [{"question": f"{n} {words[n % 3 == 0]}?", "answers": ["a"]} for n in numbers]


@pytest.fixture
def solve(tmp_path):
    """Gives the update, its weights after one step of warm-up, and the solved adapter."""

    def of(model, grader):
        settings = tiny.fok_settings(data=asked(range(144)), grader=grader)
        with FokPipeline.open(FgpoOptions(model=model, out=tmp_path / "out", **settings)) as update:
            runner, evaluator = update.checkpoint.open(), update.evaluator
            stage = SupervisedStage(
                "", runner, [whole_turn(runner, "a", "b")], update.config.warm_up
            )
            warm = update.checkpoint.then("warm_up", stage.train(evaluator.work)[-1])
            tried = attempts(evaluator, warm.open(), update.records, update.judging)
            folder = verdict.solve_verdict(evaluator, warm.open(), tried)
        return update, warm, folder

    return of


@pytest.mark.parametrize("family", ["qwen3", "gpt_oss"])
def test_the_solved_verdict_carries_over_to_new_questions(backbone_of, solve, family, caplog):
    caplog.set_level("INFO", "selfknow")
    update, warm, folder = solve(backbone_of(family), lambda record: "z" not in record["question"])
    new = [record | {"task": "trivia"} for record in asked(range(144, 168))]
    tried = attempts(update.evaluator, warm.open(), new, update.judging)
    texts, labels = [each.ids for each in tried], [each.correct for each in tried]
    solved = warm.then("verdict_probe", folder).open()
    choice = verdict._choice(solved)
    before, after = (torch.tensor(_read(r, choice, [], texts))[:, 0] for r in (warm.open(), solved))
    assert auroc(labels, (after - before).numpy()) > 0.9
    assert ((after > 0) == torch.tensor(labels)).float().mean() > 0.7
    assert "cross-validated AUROC" in caplog.text and "near chance" not in caplog.text

    changed = list(read_deltas(folder))
    assert changed and all(name.endswith("o_proj") for name in changed)
    stock = AutoModelForCausalLM.from_pretrained(backbone_of(family), dtype=torch.float32)
    for adapter in (warm.adapters[-1][1], folder):
        stock = PeftModel.from_pretrained(stock, adapter).merge_and_unload()
    weights = (m.model.get_submodule(changed[0]).weight for m in (stock, solved.model))
    torch.testing.assert_close(*weights)


def test_attempts_of_one_class_give_no_probe(shallow, solve, caplog):
    *_, folder = solve(shallow, lambda record: False)
    assert folder is None and "Too few attempts" in caplog.text
