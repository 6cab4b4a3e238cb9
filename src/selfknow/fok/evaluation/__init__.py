"""Measure a knowledge update, and the feeling of knowing after it."""
