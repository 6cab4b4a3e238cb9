from dataclasses import replace

import pytest
import torch

from selfknow import Sentence
from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.options import ModelOptions
from selfknow.rlmf.config import WarmUpConfig
from selfknow.rlmf.stages import confidence
from selfknow.rlmf.stages.confidence import Digit
from selfknow.rlmf.stages.warm_up import Target, tagged_example
from selfknow.train.sft import SupervisedStage
from selfknow.train.steering import _read

SPREAD = 1.0  # so flat a curve is within a random model's reach


@pytest.fixture
def warmed(backbone_of, tmp_path):
    """Gives a model after one step, and examples whose g goes by their words."""
    base = Checkpoint.of(ModelOptions(model=backbone_of("qwen3")))
    runner, config = base.open(), WarmUpConfig(spread=SPREAD, max_steps=1, learning_rate=1e-3)
    sentences = [Sentence("zzzz " * 6, 0.1), Sentence("qqqq " * 6, 0.9)]
    examples = [
        (
            n,
            tagged_example(
                runner, f"{n}?", Target(n, [sentences[n % 2]], {}), {0: 1.0, 4: 1.0}, config
            ),
        )
        for n in range(72)
    ]
    [folder] = SupervisedStage("", runner, [examples[0][1]], config).train(tmp_path)
    return base, folder, examples


def test_the_solved_confidence_carries_over_to_new_questions(warmed, tmp_path):
    base, folder, examples = warmed
    solved = confidence.solve_confidence(
        base.then("sft", folder).open(), tmp_path, examples[:48], SPREAD
    )
    runner, new = (
        base.then("sft", folder).then("confidence_probe", solved).open(),
        [e for _, e in examples[48:]],
    )
    texts = [example.ids[: example.digits[0].place] for example in new]
    middles = 0.5 + torch.tensor(_read(runner, confidence._choice(runner, SPREAD), [], texts))[:, 0]
    before = _read(base.then("sft", folder).open(), confidence._choice(runner, SPREAD), [], texts)
    errors = [
        (c - torch.tensor([0.1, 0.9] * 12)).abs().mean()
        for c in (middles, 0.5 + torch.tensor(before)[:, 0])
    ]
    assert errors[0] < errors[1] / 2


def test_the_fit_recovers_a_linear_g_and_allows_for_what_is_already_stated():
    generator = torch.Generator().manual_seed(0)
    x, stated = torch.randn(400, 4, generator=generator), torch.linspace(-0.1, 0.1, 400)
    missing = 0.05 + x @ torch.tensor([0.1, -0.1, 0, 0])
    digits = [Digit(0, g, 1.0) for g in (0.5 + stated + missing).tolist()]
    found = confidence._fit(list(range(400)), digits, x, stated)
    torch.testing.assert_close(found.float(), missing, rtol=0, atol=0.005)


def test_too_few_questions_give_no_probe(warmed, tmp_path, caplog):
    base, folder, examples = warmed
    runner = base.then("sft", folder).open()
    assert confidence.solve_confidence(runner, tmp_path, examples[:9], SPREAD) is None
    assert "too few questions" in caplog.text


def test_a_fit_that_is_no_better_on_other_questions_is_not_used(warmed, tmp_path, caplog):
    base, folder, examples = warmed
    runner, example = base.then("sft", folder).open(), examples[0][1]
    text = example.ids[: example.digits[0].place]
    [[amount]] = _read(runner, confidence._choice(runner, SPREAD), [], [text])
    aims = [0.5 + amount + noise for noise in (0.2, -0.2, 0.1, -0.1, 0.05, -0.05) * 2]
    alike = [replace(example, digits=(example.digits[0]._replace(intrinsic=g),)) for g in aims]
    assert confidence.solve_confidence(runner, tmp_path, list(enumerate(alike)), SPREAD) is None
    assert "do not predict g" in caplog.text
