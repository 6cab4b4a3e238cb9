"""Each trainer raises its reward, in a short run in the made-up world of `benchmarks.world`."""

from dataclasses import replace

import pytest

from benchmarks.world import World, verdicts
from selfknow.fok.pipeline import FokPipeline
from selfknow.rlmf.pipeline import RlmfPipeline


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"), seed=100, held_out=100)


@pytest.mark.parametrize(("exposures", "declined"), [(32, 0), (0, 1)])
def test_fgpo_answers_where_facts_were_seen_and_declines_where_not(world, exposures, declined):
    facts = [fact for fact in world.facts if fact["exposures"] == exposures][:64]
    with FokPipeline.open(replace(world.fgpo(batch=8), data=facts)) as run:
        assert verdicts(run)["declined"] == pytest.approx(declined, abs=0.1)


def test_rlmf_raises_its_reward(world):
    with RlmfPipeline.open(world.rlmf(max_steps=20, learning_rate=1e-3)) as run:
        _, counts = run.reinforced(run.checkpoint, run.config.grpo)
    first, *_, last = counts["history"]
    assert last["reward"] > first["reward"] + 0.5
