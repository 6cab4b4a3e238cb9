"""All that writes tokens, and takes records through a model."""
