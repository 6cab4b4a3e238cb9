"""Decide whether responses are right: trivia, math, multiple choice, or any callable."""

from selfknow.data.grading.batch import GradingSummary, grade_records
from selfknow.data.grading.builtin import answer_key, grade_response
from selfknow.data.grading.custom import Grader, resolve_grader

__all__ = [
    "Grader",
    "GradingSummary",
    "answer_key",
    "grade_records",
    "grade_response",
    "resolve_grader",
]
