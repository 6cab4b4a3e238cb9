"""Correctness heads and the signals that they read."""
