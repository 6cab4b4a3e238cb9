"""Choose the reader for a file, and the files to read in a folder."""

import logging
from pathlib import Path

from selfknow.data.cells import is_encoded
from selfknow.data.readers.columns import Columns
from selfknow.data.readers.delimited import delimited_rows
from selfknow.data.readers.jsonfiles import json_rows
from selfknow.data.readers.rows import Rows
from selfknow.data.readers.tables import decoded
from selfknow.data.readers.workbooks import workbook_rows
from selfknow.errors import SelfKnowError

logger = logging.getLogger("selfknow")

_JSON = (".jsonl", ".ndjson", ".json")
_TABLES = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (*_JSON, *_TABLES, *WORKBOOKS, ".parquet")


def path_rows(path: Path, encoding: str | None, columns: Columns, sheet: str | None) -> Rows:
    """The rows of a file, or of a folder's data files in order."""
    try:
        for file in folder_files(path) if path.is_dir() else [path]:
            suffix = file.suffix.lower()
            if suffix in _JSON or not suffix:  # a pipe has no extension
                yield from json_rows(file, encoding, columns)
            elif suffix in _TABLES:
                yield from delimited_rows(file, encoding, columns)
            elif suffix in WORKBOOKS:
                yield from workbook_rows(file, sheet, columns)
            elif suffix == ".parquet":
                yield from _parquet_rows(file)
            else:
                raise SelfKnowError(
                    f"Cannot read {file}. Save it as one of: {', '.join(SUFFIXES)}."
                )
    except OSError as error:
        raise SelfKnowError(
            f"Cannot read {error.filename or path}: {error.strerror or error}."
        ) from error


def _parquet_rows(path: Path) -> Rows:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
            placed = ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
            yield from decoded(placed) if is_encoded(file.schema_arrow.names) else placed
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise SelfKnowError(f"{path} is not a valid Parquet file: {error}") from error


def folder_files(folder: Path) -> list[Path]:
    """The furthest stage of a Gnosis run that the folder holds, else its only data file."""
    if (merged := folder / "merged_balanced.parquet").is_file():
        return [merged]
    own, verified = _shards(folder), _shards(folder / "verified")
    if verified and len(verified) < len(own):
        logger.warning(
            "%s has %d shards, of which only the %d in verified/ are read.",
            *(folder, len(own), len(verified)),
        )
    if verified or own:
        return verified or own
    scored = folder if folder.name == "scored" else folder / "scored"
    models = sorted(model for model in scored.glob("*") if _shards(model))
    found = models or sorted(f for f in folder.iterdir() if _is_data(f))
    found = [f for f in found if f.suffix.lower() not in WORKBOOKS] or found  # else its export
    if len(found) == 1:
        return _shards(found[0]) or found
    if not found:
        raise SelfKnowError(f"The folder {folder} holds no shards and no data file.")
    names = ", ".join(str(path.relative_to(folder)) for path in found[:10])
    raise SelfKnowError(f"The folder {folder} holds several sets of data. Name one of: {names}.")


def _is_data(file: Path) -> bool:
    """Not a run's settings, nor what Excel or macOS keeps beside a file."""
    beside = file.name.startswith(("~$", "._")) or file.name.endswith(".run.json")
    return file.suffix.lower() in SUFFIXES and not beside


def _shards(folder: Path) -> list[Path]:
    """One file for each shard number: scored over verified over raw, and Parquet over JSONL."""
    files = [f for f in folder.glob("shard-*") if f.suffix.lower() in (".parquet", ".jsonl")]
    files.sort(key=lambda f: (".scored." in f.name, ".verified." in f.name, f.suffix.lower()))
    best = {file.name.partition(".")[0]: file for file in files}
    return [best[name] for name in sorted(best, key=lambda name: (len(name), name))]
