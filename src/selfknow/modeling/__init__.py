"""Model classes, the attention tap and checkpoints."""
