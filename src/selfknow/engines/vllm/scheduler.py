"""vLLM's `--scheduler-cls`: hand each token's row from the worker on to its request."""

from __future__ import annotations

from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler

from selfknow.engines.vllm.messages import KEY


def scheduler(*, vllm_config: Any, **settings: Any) -> Any:
    """vLLM settles whether to schedule asynchronously after it has taken this name."""
    stock: Any = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler

    class Relay(stock):
        def update_from_output(self, step: Any, output: Any) -> Any:
            rows = {
                output.req_ids[place]: row
                for places, values in getattr(output, "rows", ())
                for place, row in zip(places, values, strict=True)
            }
            clients = super().update_from_output(step, output)
            for each in (each for client in clients.values() for each in client.outputs):
                if each.new_token_ids and each.request_id in rows:
                    each.kv_transfer_params = {KEY: [rows[each.request_id].tobytes()]}
            return clients

    return Relay(vllm_config=vllm_config, **settings)
