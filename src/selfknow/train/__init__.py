"""All fitting: heads, calibrators and trained baselines."""
