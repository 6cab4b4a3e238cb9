"""An OpenAI-compatible server whose answers carry `p_correct`. See docs/serving.md."""
