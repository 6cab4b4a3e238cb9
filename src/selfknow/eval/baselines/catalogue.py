"""Every baseline by name: which ones a run asks for, and how each is made."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from selfknow.engines.auxiliary import check_auxiliary
from selfknow.engines.readings import Reader, head_reader
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.eval.baselines import consistency, opinions, reward, trained, training_free
from selfknow.eval.baselines.base import Baseline, Scorer
from selfknow.eval.options import EvaluateOptions
from selfknow.labels.entailment import entailment_label
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.pretrained import read_config

HEAD, PROBE, OTHER_HEAD = "head", "probe", "head:"
LABELS = {
    PROBE: "Linear probe",
    "mean_log_prob": "Mean log-probability",
    "min_log_prob": "Minimum log-probability",
    "mean_entropy": "Mean entropy",
    "max_entropy": "Largest entropy",
    "mean_top_prob": "Mean top probability",
    "logit_entropy": "Logit entropy (top 50)",
    "chain_of_embedding": "Chain of embedding",
    "p_true": "P(True)",
    "verbalised": "Verbalised confidence",
    "lexical_consistency": "Lexical consistency",
    "semantic_consistency": "Semantic consistency",
    "semantic_entropy": "Semantic entropy",
    "reward": "Reward model",
    "judge": "LLM judge",
}
_PROBABILITIES = {"p_true", "verbalised", "semantic_consistency", "judge"}
_MODEL_OPTIONS = {"reward": "reward_model", "judge": "judge_baseline"}


def choose_baselines(options: EvaluateOptions) -> list[str]:
    """The names that a run asks for, checked as far as that needs no model."""
    asked = _split(options.baselines)
    heads = [name for name in asked if name.startswith(OTHER_HEAD) and name != OTHER_HEAD]
    for name in asked:
        if name not in (*LABELS, *heads, "all"):
            raise SelfKnowError(
                f"Unknown baseline {name!r}. Choose from {', '.join(LABELS)}, head:PATH and all."
            )
    chosen = {*asked, *training_free.TOKEN_STATISTICS}
    if "all" in chosen:
        chosen |= LABELS.keys() - {PROBE, *_MODEL_OPTIONS}
    for name, option in _MODEL_OPTIONS.items():
        if getattr(options, option) is not None:
            chosen.add(name)
        elif name in chosen:
            raise SelfKnowError(f"The {name} baseline needs --{option.replace('_', '-')}.")
    _check_models(chosen, options)
    return [*heads, *(name for name in LABELS if name in chosen)]


def open_baselines(
    names: Sequence[str], runner: Runner, options: EvaluateOptions
) -> list[Baseline]:
    """The model's head, if it has one, then the baselines. A probe yet to be fitted is absent."""
    model, opened = runner.model, []
    if model.correctness_head is not None:
        opened.append(Baseline(HEAD, "Correctness head", head_reader(model), is_probability=True))
    paths = [name.removeprefix(OTHER_HEAD) for name in names if name.startswith(OTHER_HEAD)]
    short = [Path(path).expanduser().resolve().name for path in paths]
    for i, (path, name) in enumerate(zip(paths, short, strict=True), 1):
        name = name if short.count(name) == 1 else f"{name}-{i}"
        reader = trained.other_head(path, model)
        opened.append(Baseline(OTHER_HEAD + name, f"Head {name}", reader, is_probability=True))
    if len({b.source.spec.grid for b in opened if isinstance(b.source, Reader)} - {None}) > 1:
        raise SelfKnowError("These heads pool attention to different grids. Evaluate them apart.")

    sources = _sources(runner, options)
    if PROBE in names and PROBE not in sources and options.fit_data is None:
        raise SelfKnowError("This model brings no linear probe. Give --fit-data to fit one.")
    calibrators = model.selfknow.baseline_calibrators
    return opened + [
        Baseline(name, label, sources[name], name in _PROBABILITIES, calibrators.get(name))
        for name, label in LABELS.items()
        if name in sources and name in (*names, PROBE)
    ]


def _check_models(chosen: set[str], options: EvaluateOptions) -> None:
    """Read each further model's config now, so that a wrong name does not end a long run."""
    sources = [name.removeprefix(OTHER_HEAD) for name in chosen if name.startswith(OTHER_HEAD)]
    check_auxiliary(options, "judge_baseline")
    for source in sources:
        read_config(os.path.expanduser(source), {})
    if options.reward_model is not None:
        reward.check_reward_model(options.reward_model)
    if chosen & {"semantic_consistency", "semantic_entropy"}:
        entailment_label(options.nli_model)


def _sources(runner: Runner, options: EvaluateOptions) -> dict[str, Reader | Scorer]:
    """Making one costs nothing: a model that it needs is loaded when it has work."""
    model, sampled = runner.model, consistency.ConsistencyBaselines(options, runner)
    sources: dict[str, Reader | Scorer] = {
        **training_free.TOKEN_STATISTICS,
        "mean_top_prob": training_free.MEAN_TOP_PROBABILITY,
        "logit_entropy": training_free.logit_entropy(model),
        "chain_of_embedding": training_free.chain_of_embedding(Decoder(model).shape),
        "p_true": partial(opinions.p_true, runner),
        "verbalised": partial(opinions.verbalised, runner),
        "lexical_consistency": sampled.lexical,
        "semantic_consistency": sampled.semantic,
        "semantic_entropy": sampled.entropy,
        "reward": partial(reward.reward, options),
        "judge": partial(opinions.judge, options, runner),
    }
    if probe := trained.checkpoint_probe(model):
        sources[PROBE] = probe
    return sources


def pick_names(asked: object, known: Sequence[str]) -> list[str]:
    """Those of `known` that are asked for, however their case and hyphens are spelt."""
    spelt = {name.replace("_", ""): [name] for name in known} | {"all": list(known)}
    chosen = []
    for name in _split(asked):
        if (key := name.casefold().replace("_", "")) not in spelt:
            raise SelfKnowError(f"Unknown baseline {name!r}. Choose from {', '.join(known)}, all.")
        chosen += spelt[key]
    return chosen


def _split(asked: object) -> list[str]:
    parts = asked.split(",") if isinstance(asked, str) else () if asked is None else asked
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        raise SelfKnowError(f"baselines must be names, comma-separated or a list, not {asked!r}.")
    names = [part.strip() for part in parts if part.strip()]
    return list(
        dict.fromkeys(n if n.startswith(OTHER_HEAD) else n.replace("-", "_") for n in names)
    )
