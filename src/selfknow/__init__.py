"""A calibrated probability that a language model's answer is right."""
