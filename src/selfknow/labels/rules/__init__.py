"""Decide whether responses are right: trivia, math, multiple choice, or any callable."""

from selfknow.labels.rules.batch import GradingSummary, grade_records
from selfknow.labels.rules.builtin import answer_key, grade_response
from selfknow.labels.rules.custom import Grader, resolve_grader

__all__ = [
    "Grader",
    "GradingSummary",
    "answer_key",
    "grade_records",
    "grade_response",
    "resolve_grader",
]
