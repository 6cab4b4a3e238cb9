"""Exports, model cards and uploads."""
