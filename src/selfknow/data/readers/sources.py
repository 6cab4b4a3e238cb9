"""``read_records``: find the sources in ``data``, select their rows and join them."""

import io
import os
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from selfknow.data.readers import hub
from selfknow.data.readers.columns import Columns, as_mapping
from selfknow.data.readers.convert import missing_column, to_record
from selfknow.data.readers.files import WORKBOOKS, path_rows
from selfknow.data.readers.nested import flat_rows
from selfknow.data.readers.rows import Rows
from selfknow.data.readers.survey import Survey
from selfknow.data.readers.values import read_as, to_task
from selfknow.data.records import SOURCE, Record
from selfknow.data.spool import Spool
from selfknow.errors import SelfKnowError

_KINDS = "a path, a Hub id, a list of dicts, a Dataset, a mapping with a path, or a list of sources"
_SHEET = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, WORKBOOKS))}))@([^/]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """Where rows come from, and which to take: ``shuffle``, then ``skip``, then ``limit``."""

    path: Any
    task: str | None = None
    columns: Mapping[str, str] | str | None = None
    encoding: str | None = None
    config: str | None = None
    split: str | None = None
    shuffle: bool = False
    skip: int = 0
    limit: int | None = None

    def __post_init__(self) -> None:
        _check_count("skip", self.skip, 0)
        _check_count("limit", self.limit, 1)
        if not isinstance(self.shuffle, bool):
            raise SelfKnowError(f"shuffle must be true or false, not {self.shuffle!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise SelfKnowError(
                f"Unknown encoding {self.encoding!r}. Examples: utf-8, utf-16, windows-1250."
            ) from None


def read_records(
    data: Any,
    *,
    need: Sequence[str] = ("question",),
    need_columns: Sequence[str] = (),
    columns: Mapping[str, str] | str | None = None,
    encoding: str | None = None,
    task: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    quiet: bool = False,
    spooled: bool = False,
    sourced: bool = False,
) -> list[Record]:
    """Read ``data`` as a list of records, in order. It is never empty.

    For each source, one line is logged that says which columns were taken for what.

    Args:
        data: A file, ``book.xlsx@sheet``, a folder, ``owner/name[:config][@split]`` on the Hub,
            a list of dicts, a ``Dataset``, a mapping with the fields of ``Source``, or a list of
            paths and mappings.
        need: Fields that every row must have. "question" is also met by ``messages``, or by a
            templated ``prompt`` with a response.
        need_columns: Fields that the data must have a column for, though rows may leave it empty.
            A ``response`` column that is empty in every row does not count.
        columns: The column that holds each field, where its name does not say.
        encoding: The encoding of text files.
        task: The task of rows that name none, in sources that name none.
        limit: The most rows to return. Several sources share it evenly.
        seed: Orders the sources that ask for ``shuffle``.
        quiet: Whether to leave out that line and its warnings, as for data that was read before.
        spooled: Whether to keep the records' long values on disk.
        sourced: Whether the records of several sources get a column that names theirs.

    Raises:
        SelfKnowError: For any fault in the data, naming the place.
    """
    _check_count("limit", limit, 1)
    mapping, sources = as_mapping(columns), _sources(data, columns)
    readers, renamers = [], []
    keep: Callable[[Record], Record] = Spool().keep if spooled else lambda record: record
    for number, source in enumerate(sources, 1):
        source = replace(source, task=source.task or task, encoding=source.encoding or encoding)
        renamers.append(Columns(mapping | as_mapping(source.columns)))
        id_prefix = f"{number}-" if len(sources) > 1 else ""
        readers.append(_read(source, renamers[-1], need, seed, id_prefix, keep))
    parts: list[list[Record]] = [[] for _ in readers]
    names = [_name(source.path) for source in sources]
    for index, record in islice(_in_turn(readers), limit):
        if sourced and len(sources) > 1 and record.get(SOURCE) is None:
            name = names[index]
            record[SOURCE] = name if names.count(name) == 1 else f"{name} ({index + 1})"
        parts[index].append(keep(record))
    records = list(chain.from_iterable(parts))
    for renamer in () if quiet else renamers:
        renamer.report.log()
    for field in need_columns:
        if not any(field in record for record in records):
            raise SelfKnowError(_absent(field, renamers[0]))
    return records


def source_name(data: Any, columns: Mapping[str, str] | str | None = None) -> str:
    """A name that is fit to publish: a Hub id as it is, and a local path's last part alone."""
    return ", ".join(_name(source.path) for source in _sources(data, columns))


def _name(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        return "rows given in Python"
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() or path.is_absolute() else os.fspath(source)


def local_paths(data: Any, columns: Mapping[str, str] | str | None = None) -> list[Path]:
    """The local files and folders that ``data`` names."""
    named = (source.path for source in _sources(data, columns))
    paths = (os.path.expanduser(path) for path in named if isinstance(path, str | os.PathLike))
    return [Path(path) for path in paths if os.path.exists(path)]


def _absent(field: str, columns: Columns) -> str:
    names = columns.seen()
    if field not in columns.mapping or columns.mapping[field]:
        for name in names:
            if columns.field_of(name) == field:
                return f"{columns.report.source}: the column {name!r} is empty in every row."
    return f"{columns.report.source}: {missing_column(field, names, columns)}"


def _check_count(name: str, value: Any, least: int) -> None:
    if value is not None and (type(value) is not int or value < least):
        raise SelfKnowError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _in_turn(readers: Sequence[Iterator[Record]]) -> Iterator[tuple[int, Record]]:
    active = dict(enumerate(readers))
    while active:
        for index, reader in list(active.items()):
            if (record := next(reader, None)) is None:
                del active[index]
            else:
                yield index, record


def _sources(data: Any, mapping: Mapping[str, str] | str | None) -> list[Source]:
    columns = Columns(as_mapping(mapping))

    def is_source(item: Any) -> bool:
        if isinstance(item, Mapping):  # a row may have a column named path, too
            return "path" in item and not any(map(columns.is_text, item))
        return isinstance(item, str | os.PathLike)

    items = data if isinstance(data, list | tuple) and data and is_source(data[0]) else [data]
    sources = []
    for item in items:
        if not isinstance(item, Mapping):
            sources.append(Source(item))
            continue
        known = [field.name for field in fields(Source)]
        if "path" not in item:
            raise SelfKnowError(
                f"The data is a mapping with no path; its keys are {list(item)[:20]}. "
                "Put a single row in a list, and choose one split of a DatasetDict."
            )
        if unknown := [key for key in item if key not in known]:
            raise SelfKnowError(
                f"Unknown key {unknown[0]!r} in a data source. The keys are {', '.join(known)}."
            )
        settings = {key: value for key, value in item.items() if value is not None}
        sources.append(Source(settings.pop("path", None), **settings))
    return [_with_sheet(source) for source in sources]


def _with_sheet(source: Source) -> Source:
    """In "book.xlsx@Round 2", the sheet is the split."""
    if isinstance(source.path, str | os.PathLike):
        match = _SHEET.fullmatch(name := os.fspath(source.path))
        if match and not os.path.exists(os.path.expanduser(name)):
            return replace(source, path=match[1], split=source.split or match[2])
    return source


def _read(
    source: Source,
    columns: Columns,
    need: Sequence[str],
    seed: int,
    id_prefix: str,
    keep: Callable[[Record], Record],
) -> Iterator[Record]:
    task = read_as("The task", to_task, source.task) if source.task else None
    name, rows, preset_task = _open(source, columns)
    columns.report.source = name
    survey = Survey(flat_rows(rows, columns), columns, keep)
    numbered: Iterable[tuple[int, tuple[str, Any]]] = enumerate(survey.rows(), 1)
    if source.shuffle:
        held = [keep({"row": row}) for row in numbered]
        random.Random(seed).shuffle(held)
        numbered = (each["row"] for each in held)

    first = True
    stop = source.limit and source.skip + source.limit
    for number, (where, row) in islice(numbered, source.skip, stop):
        columns.report.where = where
        try:
            record = to_record(row, columns, survey, need, task or preset_task)
            if first and (unmatched := columns.unmatched(row)):
                raise SelfKnowError(missing_column(unmatched[0], row, columns))
        except SelfKnowError as error:
            raise SelfKnowError(f"{where}: {error}") from None
        first = False
        yield record if "id" in record else {"id": f"{id_prefix}{number}", **record}
    if first:
        skipped = f" after the {source.skip} that are skipped" if source.skip else ""
        raise SelfKnowError(f"{name} is empty: it has no rows{skipped}.")


def _open(source: Source, columns: Columns) -> tuple[str, Rows, str | None]:
    """The source's name for messages, its rows, and the task of its preset."""
    if not isinstance(source.path, str | os.PathLike):
        return "The data", _memory_rows(source.path), None
    name = os.fspath(source.path)
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        if path.is_dir() and (source.config or source.split or hub.is_saved_dataset(path)):
            return name, hub.dataset_rows(str(path), source.config, source.split), None
        if source.config or (source.split and path.suffix.lower() not in WORKBOOKS):
            raise SelfKnowError(f"{name} is a file, which has no config or split.")
        return name, path_rows(path, source.encoding, columns, source.split), None
    reference = hub.parse_reference(name) if isinstance(source.path, str) else None
    if not reference:
        raise SelfKnowError(f"No such file or folder: {name or repr(name)}")
    hub_id, config, split = reference
    rows = hub.dataset_rows(hub_id, source.config or config, source.split or split)
    return name, rows, hub.preset_for(hub_id).task


def _memory_rows(data: Any) -> Rows:
    if hasattr(data, "with_format"):  # a Dataset
        data = data.with_format(None)
    elif hasattr(data, "iterrows"):  # a DataFrame
        data = data.to_dict("records")
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise SelfKnowError(f"The data must be {_KINDS}, not {type(data).__name__}.")
    for number, row in enumerate(data, 1):
        yield f"Row {number}", row
