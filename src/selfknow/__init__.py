"""A calibrated probability that a language model's answer is right, from its own forward pass."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from selfknow import fok, rlmf
from selfknow.api import calibrate, evaluate, export, fit, generate, grade, push, score
from selfknow.errors import SelfKnowError

if TYPE_CHECKING:
    from selfknow.answering.answers import Answer, Step
    from selfknow.answering.asking import SelfKnow, load
    from selfknow.chat.sentences import Sentence
    from selfknow.modeling.loading import load_model

__version__ = "0.2.0"
__all__ = [
    "Answer",
    "SelfKnow",
    "SelfKnowError",
    "Sentence",
    "Step",
    "calibrate",
    "evaluate",
    "export",
    "fit",
    "fok",
    "generate",
    "grade",
    "load",
    "load_model",
    "push",
    "rlmf",
    "score",
]

# These need torch, which takes seconds to import.
_ON_FIRST_USE = {
    "Answer": "answering.answers",
    "Step": "answering.answers",
    "SelfKnow": "answering.asking",
    "Sentence": "chat.sentences",
    "load": "answering.asking",
    "load_model": "modeling.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'selfknow' has no attribute {name!r}")
    return getattr(import_module(f"selfknow.{_ON_FIRST_USE[name]}"), name)


def __dir__() -> list[str]:
    return __all__
