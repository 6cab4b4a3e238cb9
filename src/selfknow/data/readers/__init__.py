"""Read records from files, folders, Hub data sets and memory. See docs/data.md."""

from selfknow.data.readers.sources import local_paths, read_records, source_name

__all__ = ["local_paths", "read_records", "source_name"]
