"""What passes between vLLM's processes: what a request wants, and a row of numbers a token."""

from __future__ import annotations

from typing import Literal, get_args

KEY = "selfknow"  # in `additional_config`, `extra_args` and `kv_transfer_params`

# The head's readings; or the signals: hidden states, row statistics, then token confidence.
Wanted = Literal["readings", "signals"]


def wanting(wanted: Wanted) -> dict[str, dict[str, str]]:
    """`extra_args`. It is nested, so that no client can ask for states through `vllm_xargs`."""
    return {KEY: {"wanted": wanted}}


def wanted_by(extra_args: dict[str, object] | None) -> Wanted | None:
    asked = (extra_args or {}).get(KEY)
    wanted = asked.get("wanted") if isinstance(asked, dict) else None
    return wanted if wanted in get_args(Wanted) else None
