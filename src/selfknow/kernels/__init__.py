"""Statistics of attention and of logits, computed without holding their large intermediates."""

from selfknow.kernels.attention import pool_attention
from selfknow.kernels.attention_problem import PooledAttention

__all__ = ["PooledAttention", "pool_attention"]
