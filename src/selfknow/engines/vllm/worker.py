"""vLLM's `--worker-cls`: after each pass, read the signals and run the head."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from vllm.distributed import tensor_model_parallel_all_gather
from vllm.platforms import current_platform
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput

from selfknow.engines.vllm.messages import KEY, wanted_by
from selfknow.engines.vllm.slots import SPARE, Slots
from selfknow.engines.vllm.tap import AttentionTap
from selfknow.errors import SelfKnowError
from selfknow.heads.signals import SignalSpec
from selfknow.kernels.logits import logit_stats
from selfknow.modeling.config import config_in
from selfknow.modeling.head_file import read_head
from selfknow.modeling.pretrained import hub_arguments, read_config

if TYPE_CHECKING or not current_platform.is_cpu():
    from vllm.v1.worker.gpu_worker import Worker as _Stock
else:
    from vllm.v1.worker.cpu_worker import CPUWorker as _Stock

_CODES = {None: 0, "readings": 1, "signals": 2}
_PREEMPTED = 64  # slots beyond vLLM's own, for requests that wait while others take their place

# Places in the batch, and a float32 row for each.
Rows = list[tuple[np.ndarray, Any]]


@dataclass
class ScoredOutput(ModelRunnerOutput):
    rows: Rows = field(default_factory=list)


class Worker(_Stock):
    """Under tensor parallelism every process runs the head, on statistics gathered from all."""

    def load_model(self, **kwargs: Any) -> None:
        super().load_model(**kwargs)
        runner, asked = self.model_runner, self.vllm_config.additional_config[KEY]
        spec, model = SignalSpec.from_dict(asked["signals"]), runner.get_model()
        if not hasattr(model, "set_aux_hidden_state_layers"):
            raise SelfKnowError(
                f"vLLM's {type(model).__name__} gives no hidden states. Try --model-impl "
                "transformers."
            )
        model.set_aux_hidden_state_layers(tuple(layer + 1 for layer in spec.hidden_layers))
        runner.use_aux_hidden_state_outputs = True

        layers = enumerate(spec.attention_layers)
        self._taps = [AttentionTap(runner, layer, keeps_key=not i) for i, layer in layers]
        self._slots = Slots(
            spec,
            _load_head(**asked["head"]).to(self.device) if asked["head"] else None,
            runner.max_num_reqs + _PREEMPTED,
            self.model_config.get_vocab_size(),
            self.model_config.max_model_len,
            self.device,
        )
        # vLLM gives its cache what a warm-up leaves free, and a warm-up never runs the head.
        room = self._slots.working_bytes * (self.device.type != "cpu")
        self._ballast: Tensor | None = torch.empty(room, dtype=torch.uint8, device=self.device)
        # By vLLM's own index of a request, which changes when that is preempted.
        self._slot_of, self._wanted = np.zeros((2, runner.max_num_reqs), np.int64)
        self._unchecked, self._rows = self._taps[:1], Rows()
        runner.add_requests = partial(self._add_requests, runner.add_requests)
        runner.sample = partial(self._sample, runner.sample)
        state = runner.model_state
        state.compute_sample_logits = partial(self._compute_logits, state.compute_sample_logits)
        self._hidden: list[Tensor] | None = None

    def sample_tokens(self, grammar_output: Any) -> Any:
        state = self.model_runner.execute_model_state
        if state is None or not self._wanted[state.input_batch.idx_mapping_np].any():
            return super().sample_tokens(grammar_output)
        self._hidden, self._ballast = state.aux_hidden_states, None
        output = super().sample_tokens(grammar_output)
        rows, self._rows, self._hidden = self._rows, [], None
        is_later = isinstance(output, AsyncModelRunnerOutput)
        return _Later(output, rows) if is_later else _with_rows(output, rows)

    def slots_held(self) -> int:
        return len(self._slots.held)

    def _add_requests(self, stock: Any, step: Any) -> None:
        stock(step)
        for name in step.finished_req_ids:
            self._slots.release(name)
        for new in step.scheduled_new_reqs:  # a preempted request comes back as new
            wanted = wanted_by(new.sampling_params and new.sampling_params.extra_args)
            index = self.model_runner.req_states.req_id_to_index[new.req_id]
            self._wanted[index] = _CODES[wanted]
            prompt, is_scored = new.prompt_token_ids, wanted == "readings"
            slot = self._slots.admit(new.req_id, prompt, is_scored) if wanted else SPARE
            self._slot_of[index] = slot

    def _compute_logits(self, stock: Any, hidden: Tensor) -> Tensor:
        logits = stock(hidden)
        self._logits = logits.clone() if self._hidden else None  # the sampler writes into its own
        return logits

    def _sample(self, stock: Any, hidden: Tensor, batch: Any, grammar_output: Any) -> Any:
        """Our copies to the host are queued before vLLM's own, so they are done when those are."""
        result = stock(hidden, batch, grammar_output)
        if self._hidden:
            self._read(batch, self._hidden, result[0].sampled_token_ids[:, 0].long())
        return result

    def _read(self, batch: Any, hidden: list[Tensor], tokens: Tensor) -> None:
        slots, wanted = self._slot_of[batch.idx_mapping_np], self._wanted[batch.idx_mapping_np]
        lengths, row_stats = batch.seq_lens[: batch.num_reqs], None
        if self._unchecked:
            self._unchecked.pop().check(lengths)
        if self._taps:
            prompts = self._slots.prompt_lengths[self._slots.index(slots)]
            longest = int((batch.num_computed_tokens_np + batch.num_scheduled_tokens).max())
            own = [tap.row_stats(lengths, prompts, longest) for tap in self._taps]
            row_stats = tensor_model_parallel_all_gather(torch.stack(own, dim=1), dim=2)
        states = torch.stack([layer[batch.logits_indices] for layer in hidden], dim=1)
        assert self._logits is not None
        stats = logit_stats(self._logits, tokens.clamp(0, self._logits.shape[1] - 1))
        signals, readings = self._slots.step(slots, lengths, states, row_stats, stats, tokens)

        if readings is not None:
            self._send(np.flatnonzero(wanted == _CODES["readings"]), [readings])
        parts = [signals.hidden_states, signals.row_stats, signals.token_confidence]
        self._send(np.flatnonzero(wanted == _CODES["signals"]), parts)

    def _send(self, places: np.ndarray, parts: list[Any]) -> None:
        if len(places):
            index = self._slots.index(places)
            rows = torch.cat([p[index].flatten(1).float() for p in parts if p is not None], dim=1)
            self._rows.append((places, rows.to("cpu", non_blocking=True)))


class _Later(AsyncModelRunnerOutput):
    def __init__(self, output: Any, rows: Rows) -> None:
        self._output, self._rows = output, rows

    def get_output(self) -> ScoredOutput:
        return _with_rows(self._output.get_output(), self._rows)

    def get_kv_connector_output(self) -> Any:
        return self._output.get_kv_connector_output()


def _with_rows(output: Any, rows: Rows) -> ScoredOutput:
    own = {each.name: getattr(output, each.name) for each in fields(output)}
    return ScoredOutput(**own, rows=[(places, values.numpy()) for places, values in rows])


def _load_head(source: str, revision: str | None) -> Any:
    """The process that started vLLM has checked it against the backbone."""
    hub = hub_arguments({"revision": revision})
    block = config_in(read_config(source, hub), source)
    assert block is not None
    return read_head(source, block, hub).eval().requires_grad_(False)
