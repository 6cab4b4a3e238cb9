"""Resumable work, several processes and safe writes."""
