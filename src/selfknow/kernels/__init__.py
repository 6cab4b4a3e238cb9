"""Attention and logit statistics."""
