"""From our settings to vLLM's arguments, less those under which the signals would be wrong."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from selfknow.engines.options import VllmOptions
from selfknow.engines.vllm.messages import KEY
from selfknow.errors import MissingPackageError, SelfKnowError
from selfknow.heads.signals import SignalSpec
from selfknow.modeling.wrapper import SelfKnowMixin

VERSION = "0.36.0"  # the worker and the scheduler use parts of it that are not public

# Each must stay at its default.
_UNPROVED = {
    "speculative decoding": ("speculative_config", "spec_method", "spec_model", "spec_tokens"),
    "pipeline parallelism": ("pipeline_parallel_size",),
    "context parallelism": ("decode_context_parallel_size", "prefill_context_parallel_size"),
    "a batch that is split": ("enable_dbo", "ubatch_size", "enable_batch_sharded_sampling"),
    "a cache that comes from elsewhere": ("kv_transfer_config", "kv_offloading_size"),
    "layers that skip the prompt": ("kv_sharing_fast_prefill",),
    "other weights than the head's own": ("model", "model_tag", "revision", "tokenizer"),
    "another config than the head's own": ("hf_overrides", "hf_config_path", "runner", "convert"),
}
_FIXED = ["worker_cls", "scheduler_cls", "additional_config", "logprobs_mode", "stream_interval"]
_FIXED += ["enable_trace_replay", "max_logprobs", "host", "port", "uds", "api_key", "grpc"]
_FIXED += ["structured_outputs_config"]
_FIXED += ["enable_scale_out", "tokens_only"]  # their routes would let a client ask for states


def require_vllm(asked_by: str = "--engine vllm") -> None:
    """Check the version, and set what vLLM reads as it is imported."""
    try:
        found = metadata.version("vllm")
    except metadata.PackageNotFoundError:
        raise MissingPackageError("selfknow[vllm]", asked_by) from None
    if found.partition("+")[0] != VERSION:
        raise SelfKnowError(
            f"{asked_by} needs vLLM {VERSION}, and {found} is installed. Run "
            "`pip install 'selfknow[vllm]'`."
        )
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")  # records go to stdout
    os.environ["VLLM_USE_RUST_FRONTEND"] = "0"


def parse_arguments(
    model: SelfKnowMixin,
    options: VllmOptions,
    spec: SignalSpec,
    head: dict[str, Any] | None = None,
    flags: Sequence[str] = (),
) -> Namespace:
    """`vllm serve`'s arguments: ours and `flags`, then the user's.

    Args:
        head: The `source` and `revision` of a checkpoint whose head the workers are to run.
    """
    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    if spec.last_hidden or spec.map_layers:
        raise SelfKnowError(
            "vLLM gives signals for the response's tokens only, and a Gnosis head, `--cache all` "
            "and some baselines read the whole prompt. Leave out --engine vllm."
        )
    weights, layers = model.weights_source, ("hidden_layers", "attention_layers")
    # The compile cache is keyed by this, so it must name the layers.
    ours = {"signals": {name: getattr(spec, name) for name in layers}, "head": head}
    own = [weights.id, *flags, "--dtype", options.dtype or "auto", "--enable-trace-replay"]
    own += ["--revision", weights.revision] if weights.revision else []
    own += ["--worker-cls", "selfknow.engines.vllm.worker.Worker"]
    own += ["--scheduler-cls", "selfknow.engines.vllm.scheduler.scheduler"]
    own += ["--additional-config", json.dumps({KEY: ours}), "--no-enable-batch-sharded-sampling"]
    own += ["--structured-outputs-config", '{"backend": "guidance"}']

    parser = make_arg_parser(FlexibleArgumentParser(prog="vllm", exit_on_error=False))
    parser.error = _refuse
    try:
        plain, given = (parser.parse_args([*own, *more]) for more in ((), options.vllm_flags))
    except Exception as error:  # argparse's, or pydantic's
        raise SelfKnowError(f"vLLM does not take the flags after `--`: {error}") from error
    _check(vars(plain), vars(given))
    given.model = weights.id
    return given


def _refuse(message: str) -> None:
    raise ValueError(message)


def _check(plain: dict[str, Any], given: dict[str, Any]) -> None:
    def changed(names: Sequence[str]) -> str | None:
        return next((f"--{n.replace('_', '-')}" for n in names if plain[n] != given[n]), None)

    unproved = {cause: changed(names) for cause, names in _UNPROVED.items()}
    if given["kv_cache_dtype"] not in ("auto", "float16", "bfloat16"):
        unproved["a quantised cache"] = "--kv-cache-dtype"
    if given["load_format"] == "dummy":
        unproved["random weights"] = "--load-format dummy"
    for cause, flag in unproved.items():
        if flag:
            raise SelfKnowError(
                f"The head's signals are not known to be right with {cause}. Leave out {flag}."
            )
    if flag := changed(_FIXED):
        raise SelfKnowError(
            f"selfknow sets vLLM's {flag} itself. If it has a flag of that name, give that before "
            "the `--`."
        )
