"""Decide whether responses are right: trivia, math, multiple choice, or any callable.

These names are the way to grade. The modules beside them are the rules, one kind of text in each.
"""

from selfknow.labels.rules.batch import grade_records
from selfknow.labels.rules.builtin import answer_key, grade_response, is_gradable
from selfknow.labels.rules.custom import Grader, resolve_grader

__all__ = [
    "Grader",
    "answer_key",
    "grade_records",
    "grade_response",
    "is_gradable",
    "resolve_grader",
]
