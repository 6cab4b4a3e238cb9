"""The baselines that need training: plain knowledge SFT, and a local stand-in for EliCal."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.likelihood import pack
from selfknow.engines.runner import Row
from selfknow.fok.config import FokConfig
from selfknow.fok.evaluation.elical import EliCal
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.fok.stages.correctors import closed, gap_after, gold_text
from selfknow.labels.rules.statements import LEAD_IN
from selfknow.modeling.adapters import ADAPTER_WEIGHTS
from selfknow.train.sft import Batch, Example, SupervisedStage, whole_turn

_HEAD, _ELICAL_EXAMPLES = "confidence_head", 1000


def plain_sft(evaluator: FokEvaluator, base: Checkpoint, config: FokConfig) -> Checkpoint:
    """Loss on every token of the gold answer, under OP-SFT's settings.

    Each question comes as often as OP-SFT samples it, so this takes at least as many steps.
    """
    runner = base.open()
    rows = evaluator.rows(runner, evaluator.questions.update)
    examples = [whole_turn(runner, row.request.prompt, _gold_turn(row)) for row in rows]
    stage = SupervisedStage("Plain SFT", runner, examples * config.samples, config.op_sft)
    return base.then("plain_sft", stage.train(evaluator.work, evaluator.options.save_seconds)[-1])


def _gold_turn(row: Row) -> str:
    """Worded as the prompt's examples are, so that the baseline need not unlearn a style."""
    shown = "".join(answer for _, answer in row.request.settings.examples[:1])
    lead, gold = LEAD_IN.search(shown), closed(gold_text(row.record))
    if gap := gap_after(row.request.prompt):  # the prompt has begun the answer
        return gap + gold
    return f"{shown[: lead.end()].rstrip()} {gold}" if lead else gold


def fit_elical(evaluator: FokEvaluator, base: Checkpoint, config: FokConfig) -> EliCal:
    """A rank-8 adapter and a linear head, fitted on correctness alone.

    EliCal proper first learns self-consistency on a large corpus, which is left out.
    """
    runner, questions = base.open(), evaluator.questions
    taught = (questions.auxiliary + questions.update)[:_ELICAL_EXAMPLES]
    examples = [  # the label stands in for a last token
        Example([*runner.encode(record["prompt"]), int(record["correct"])], [1.0], 1)
        for record in evaluator.answers(runner, taught, "EliCal: labels")
        if record["correct"] is not None
    ]
    head = torch.nn.Linear(runner.decoder.config.hidden_size, 1, device=runner.model.device)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    runner.model.add_module(_HEAD, head)
    stage_config = replace(config.kd_ft, rank=8, alpha=16, epochs=max(config.kd_ft.epochs, 2))
    stage = SupervisedStage(
        "EliCal",
        runner,
        examples,
        stage_config,
        _head_loss,
        _HEAD,
        lora={"modules_to_save": [_HEAD]},
    )
    [folder] = stage.train(evaluator.work, evaluator.options.save_seconds)
    tensors = load_file(folder / ADAPTER_WEIGHTS)
    weight, bias = (tensors[f"base_model.model.{_HEAD}.{name}"] for name in ("weight", "bias"))
    return EliCal(folder, weight[0], bias, approximate=True)


def _head_loss(model: Any, wrapped: Any, examples: Batch) -> Tensor:
    packed = pack(model, [example.ids[:-1] for example in examples])
    output = wrapped(**packed.inputs, use_cache=False, logits_to_keep=1, output_hidden_states=True)
    hidden = output.hidden_states[-1].flatten(0, 1)[packed.ends]
    logits = getattr(model, _HEAD)(hidden.float())[:, 0]
    labels = logits.new_tensor([example.ids[-1] for example in examples])
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
