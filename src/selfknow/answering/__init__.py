"""Asking and scoring; deciding, escalating and hedging."""
