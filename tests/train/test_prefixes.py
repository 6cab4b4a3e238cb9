"""The calibration of the score so far."""

import json
import shutil

import numpy as np
import pytest
import tiny
from scipy.special import expit

import selfknow
from selfknow import SelfKnowError
from selfknow.engines.runner import Runner
from selfknow.eval import metrics
from selfknow.heads.calibrator import Calibrator
from selfknow.train.examples import Examples
from selfknow.train.prefixes import calibrate_prefixes, fit_prefix_mix


def test_a_part_that_is_far_off_on_prefixes_is_left_out():
    draw = np.random.default_rng(0)
    truth = draw.normal(0.5, 1.5, 4000)
    y = (draw.random(4000) < expit(truth)).astype(np.float32)
    parts = np.column_stack([draw.normal(-2, 2, 4000), 2 * truth + 1, -truth])
    *weights, bias = fit_prefix_mix(parts, y, 1.0)
    assert weights == pytest.approx([0, 0.5, 0], abs=0.05)
    assert metrics.ece(y, expit(parts @ weights + bias)) < 0.03


def test_scant_data_leaves_the_wide_model_alone():
    parts, y = np.array([[1.0, -1, 1], [-1, 1, -1]]), np.array([1, 0], dtype=np.float32)
    assert fit_prefix_mix(parts, y, 0.01) == pytest.approx([0, 1, 0, 0], abs=0.03)


def test_the_probabilities_do_not_depend_on_the_calibrator_of_finished_responses(checkpoint):
    sk = selfknow.load(checkpoint, dtype="float32")
    runner, head = Runner(sk.model, sk.tokenizer), sk.model.correctness_head
    rows, scores = runner.rows(tiny.graded_records(12)), []
    for calibrator in (Calibrator(), Calibrator(0.3, -2.0)):
        examples = Examples(runner, rows, head.spec, None)
        sk.model.selfknow.calibrator = calibrator
        head.settings["prefix_mix"] = calibrate_prefixes(head, calibrator, examples, range(12))
        scores.append([step.p_correct for step in sk.stream("Why?")][:-1])
    assert scores[0] and scores[0] == pytest.approx(scores[1], abs=1e-4)


def with_mix(checkpoint, folder, mix):
    shutil.copytree(checkpoint, folder)
    config = json.loads((folder / "config.json").read_text())
    assert len(config["selfknow"]["head"]["settings"]["prefix_mix"]) == 4
    config["selfknow"]["head"]["settings"]["prefix_mix"] = mix
    (folder / "config.json").write_text(json.dumps(config))
    return selfknow.load(folder, dtype="float32")


def test_the_stored_mix_sets_every_step_but_the_last(checkpoint, tmp_path):
    sk = with_mix(checkpoint, tmp_path / "flat", [0, 0, 0, 1.5])
    *early, last = (step.p_correct for step in sk.stream("Why?"))
    fit = sk.model.selfknow.calibrator
    assert early and early == pytest.approx([expit(1.5 * fit.scale + fit.bias)] * len(early))
    own = selfknow.load(checkpoint, dtype="float32")
    assert last == pytest.approx(own.ask("Why?").p_correct, abs=1e-4)


def test_a_damaged_mix_is_refused(checkpoint, tmp_path):
    with pytest.raises(SelfKnowError, match=r"settings .* are damaged"):
        with_mix(checkpoint, tmp_path / "short", [1, 2])
