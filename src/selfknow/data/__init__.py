"""Records, readers, writers and splits."""
