from dataclasses import replace

import pytest
import tiny
import torch
from safetensors.torch import load_file

import selfknow
from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.options import ModelOptions
from selfknow.engines.runner import Runner
from selfknow.fok.stages.kd_ft import FrozenStates, class_weights
from selfknow.modeling.adapters import ADAPTER_WEIGHTS, merge_adapter, read_deltas
from selfknow.train.lora import StageConfig, add_lora, save_adapter
from selfknow.train.sft import (
    Example,
    Held,
    SupervisedStage,
    plan_batches,
    weighted_cross_entropy,
    whole_turn,
    within_length,
    written_ids,
)

EXAMPLES = [Example([5, 6, 7, 10 + i, 30 + i, 50], [1.0, 0.5], 2, i % 2) for i in range(12)]


def random_adapter(backbone, folder, seed=1):
    model = add_lora(
        selfknow.load_model(backbone), StageConfig(rank=2), seed, init_lora_weights=False
    )
    save_adapter(model, folder)
    return model


def test_a_batch_holds_one_state_and_remainders_are_dropped():
    examples = [Example([1, i], [1.0], 1, state) for state in range(7) for i in range(6000)]
    batches = plan_batches(examples, StageConfig(batch=64), seed=0)
    states = [{example.state for example in batch} for batch in batches]
    assert len(batches) == 651
    assert {len(batch) for batch in batches} == {64}
    assert {len(own) for own in states} == {1}
    assert len(set().union(*states[:30])) > 3


def test_classes_weigh_the_same_in_each_state():
    assert class_weights([True, False, False, False, None]) == {True: 2, False: 2 / 3}
    assert class_weights([True, True]) == {True: 0.5}


def test_a_length_limit_trims_examples_or_names_itself():
    [kept] = within_length([EXAMPLES[0], Example([1] * 9, [1.0], 1)], 5, "Stage")
    assert (kept.ids, kept.weights) == ([5, 6, 7, 10, 30], [1.0])
    with pytest.raises(selfknow.SelfKnowError, match=r"every supervised token.*needs 5"):
        within_length(EXAMPLES, 4, "Stage")


def test_only_weighted_tokens_get_a_gradient(backbone):
    model, seen = selfknow.load_model(backbone), []
    example = Example([5, 6, 7, 8, 9, 10], [1.0, 0.0, 2.0], 2)
    model.model.norm.register_full_backward_hook(lambda _, __, grads: seen.append(grads[0]))
    weighted_cross_entropy(model, model, [example]).backward()
    assert seen[0][0].any(dim=-1).tolist() == [False, False, True, False, True]


@pytest.mark.parametrize(("layers", "last"), [(28, 18), (36, 24)])
def test_the_knowledge_adapter_covers_two_thirds_of_the_layers(tmp_path, layers, last):
    tiny.save_backbone(tmp_path, num_hidden_layers=layers)
    model = selfknow.load_model(tmp_path, new_head=True)
    wrapped = add_lora(model, StageConfig(depth=2 / 3), 0)
    names = [name for name, p in wrapped.named_parameters() if p.requires_grad]
    assert {int(name.split(".")[4]) for name in names} == set(range(last + 1))
    assert len(names) == 2 * 7 * (last + 1)


@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 2e-4), ("float16", 2e-5)])
def test_a_change_under_half_a_step_survives_merging_in_16_bits(backbone, tmp_path, dtype, size):
    config = StageConfig(rank=2, alpha=size)
    adapted = add_lora(selfknow.load_model(backbone), config, 1, init_lora_weights=False)
    save_adapter(adapted, tmp_path / "small")
    deltas = read_deltas(tmp_path / "small")

    def weights(merged):
        model = selfknow.load_model(backbone, dtype=dtype)
        if merged:
            merge_adapter(model, "fgpo", tmp_path / "small")
        return torch.cat([model.model.get_submodule(n).weight.flatten() for n in deltas]).detach()

    before, after = weights(False), weights(True)
    change = torch.cat([(delta.up @ delta.down).flatten() for delta in deltas.values()])

    def kept(result):
        return ((result.float() - before) @ change / (change @ change)).item()

    assert kept((before + change).to(before.dtype)) < 0.6
    assert kept(after) == pytest.approx(1, abs=0.1)
    assert torch.equal(after, weights(True))


@pytest.mark.parametrize("family", ["qwen3", "gpt_oss"])
def test_a_frozen_state_acts_as_if_merged_and_only_the_shared_adapter_learns(
    backbone_of, tmp_path, family
):
    backbone, batch = backbone_of(family), EXAMPLES[1::2]
    by_peft = random_adapter(backbone, tmp_path / "state")
    merged, model = selfknow.load_model(backbone), selfknow.load_model(backbone)
    plain = weighted_cross_entropy(merged, merged, EXAMPLES[::2]).item()
    merge_adapter(merged, "op_sft", tmp_path / "state")
    expected = weighted_cross_entropy(by_peft, by_peft, batch).item()
    assert weighted_cross_entropy(merged, merged, batch).item() == pytest.approx(expected, rel=1e-3)

    states = FrozenStates(model, [tmp_path / "state"])
    wrapped = add_lora(model, StageConfig(), 0)
    assert states.loss(wrapped, wrapped, EXAMPLES[::2]).item() == pytest.approx(plain, rel=1e-5)
    loss = states.loss(wrapped, wrapped, batch)
    assert loss.item() == pytest.approx(expected, rel=1e-3)
    loss.backward()
    reached = [name for name, p in wrapped.named_parameters() if p.grad is not None]
    assert reached
    assert all("lora_" in name for name in reached)


def test_a_held_token_costs_the_divergence_from_the_model_without_its_adapter(backbone, tmp_path):
    """That model reads another text, in which the two tokens come one place later."""
    model, held = (
        random_adapter(backbone, tmp_path / "a"),
        Held([7, 8], [9, 5, 6], [(0, 1), (1, 2)]),
    )
    anchor = replace(EXAMPLES[0], held=held)
    before, after = (
        torch.distributions.Categorical(logits=m(torch.tensor([ids])).logits[0, -3:-1])
        for m, ids in ((selfknow.load_model(backbone), [7, 8, 9, 5, 6]), (model, anchor.ids))
    )
    expected = torch.distributions.kl_divergence(before, after) @ torch.tensor(anchor.weights)
    expected += weighted_cross_entropy(model, model, EXAMPLES[1:3])
    found = weighted_cross_entropy(model, model, [EXAMPLES[1], anchor, EXAMPLES[2]])
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def train(backbone, work, loss=weighted_cross_entropy, **settings):
    work.mkdir(exist_ok=True)
    runner = Runner(selfknow.load_model(backbone), tiny.tokenizer())
    config = StageConfig(batch=3, learning_rate=1e-3, schedule="cosine", **settings)
    return SupervisedStage("Test", runner, EXAMPLES, config, loss, snapshots=1).train(work, 0)


def test_neither_a_kill_nor_the_passes_of_a_step_change_the_adapter(backbone, tmp_path):
    calls = []

    def dying(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return weighted_cross_entropy(*arguments)

    halfway, whole = train(backbone, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(backbone, tmp_path / "killed", dying)
    resumed = train(backbone, tmp_path / "killed", dying)[-1]
    assert len(calls) == 5  # of the four steps, only the one that died was done again
    assert train(backbone, tmp_path / "killed", dying)[-1] == resumed
    assert len(calls) == 5

    parts = train(backbone, tmp_path / "parts", micro_batch=2, gradient_checkpointing=True)[-1]
    expected = load_file(whole / ADAPTER_WEIGHTS)
    torch.testing.assert_close(load_file(resumed / ADAPTER_WEIGHTS), expected, rtol=0, atol=0)
    torch.testing.assert_close(load_file(parts / ADAPTER_WEIGHTS), expected, rtol=0, atol=2e-4)
    name = "layers.0.mlp.up_proj"
    assert not torch.equal(read_deltas(halfway)[name].up, read_deltas(whole)[name].up)


def test_a_target_ends_as_the_chat_template_does_where_that_is_not_the_end_token(shallow):
    runner = Checkpoint.of(ModelOptions(model=shallow)).open()
    runner.tokenizer.eos_token = "<|endoftext|>"
    end = runner.tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert whole_turn(runner, "Which?", "red").ids[-1] == end
    assert written_ids(runner, {"response_ids": [7], "finish_reason": "stop"}) == [7, end]
    assert written_ids(runner, {"response_ids": [7], "finish_reason": "length"}) == [7]
