"""Cells that hold what a spreadsheet shows for a failed formula, such as #N/A."""

from typing import Any

from selfknow.data.readers.report import Report, listed
from selfknow.data.records import Record, gold_answers


def is_error_value(cell: Any) -> bool:
    """Whether it is text that the grader takes for an error, and so for no gold."""
    return isinstance(cell, str) and bool(cell.strip()) and not gold_answers({"answers": [cell]})


def has_failed_gold(record: Record) -> bool:
    """Whether its gold is nothing but error values."""
    return bool(record.get("answers")) and all(map(is_error_value, record["answers"]))


def warn_of_error_values(record: Record, report: Report) -> None:
    """The row is kept as it is, so that one cell does not stop a whole file."""
    if has_failed_gold(record):
        report.warn_of_row(
            "failed gold",
            f"the gold is the spreadsheet error {listed(record['answers'])}, so it cannot be used "
            "to grade the row.",
        )
    if is_error_value(record.get("response")):
        report.warn_of_row(
            "failed response",
            f"the response {listed([record['response']])} is read as text, but looks like a "
            "spreadsheet error. A spreadsheet takes text that begins with - or = for a formula.",
        )
