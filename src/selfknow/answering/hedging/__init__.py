"""Turn confidences into words, and words into confidences."""
