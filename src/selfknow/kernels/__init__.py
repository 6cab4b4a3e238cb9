"""Statistics of attention and of logits, computed without holding their large intermediates."""

from selfknow.kernels.attention import pool_attention
from selfknow.kernels.attention_problem import PooledAttention
from selfknow.kernels.logits import logit_stats

__all__ = ["PooledAttention", "logit_stats", "pool_attention"]
