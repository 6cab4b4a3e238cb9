"""Measure how faithfully a model states its confidence."""
