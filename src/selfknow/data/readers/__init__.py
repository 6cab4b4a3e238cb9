"""Read records from files, folders, Hub data sets and memory. See docs/data.md."""

from selfknow.data.readers.columns import parse_columns
from selfknow.data.readers.sources import read_records

__all__ = ["parse_columns", "read_records"]
