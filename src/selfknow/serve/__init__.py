"""An OpenAI-compatible server whose answers carry `p_correct`. See docs/serving.md."""

from selfknow.serve.listening import serve

__all__ = ["serve"]
