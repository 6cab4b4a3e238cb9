"""Make one flat row for each question or response, out of rows that hold them deeper down."""

from collections.abc import Iterator, Mapping
from typing import Any

from selfknow.data.readers.columns import Columns
from selfknow.data.readers.rows import Rows
from selfknow.data.readers.values import plain

_GROUP_DEPTH = 4  # SQuAD has three: data, paragraphs and qas


def flat_rows(rows: Rows, columns: Columns) -> Rows:
    """Open up groups of questions, as SQuAD has them, and lm-eval's logged samples."""
    first_filter = None
    for number, (where, row) in enumerate(rows):
        if not isinstance(row, Mapping) or any(map(columns.is_text, row)):
            yield where, row
        elif isinstance(row.get("doc"), Mapping) and isinstance(row.get("resps"), list):
            first_filter = first_filter or row.get("filter")
            if row.get("filter") == first_filter:  # it logs a response again for each filter
                yield from ((where, flat) for flat in _from_lm_eval(row, where, columns))
        elif number or list(row) != ["header"]:  # MRQA's first line
            yield from _members(where, row, columns)


def group_key(row: Any, columns: Columns, depth: int = _GROUP_DEPTH) -> Any:
    """The column in which a row lists its questions, at any depth; None unless there is one."""
    if not depth or not isinstance(row, Mapping) or any(map(columns.is_text, row)):
        return None

    def asks(item: Any) -> bool:
        return isinstance(item, Mapping) and (
            any(map(columns.is_text, item)) or group_key(item, columns, depth - 1) is not None
        )

    lists = {key: items for key, value in row.items() if isinstance(items := plain(value), list)}
    keys = [key for key, items in lists.items() if any(map(asks, items))]
    if not keys and lists.get("qas") == []:
        return "qas"
    return keys[0] if len(keys) == 1 else None


def _members(where: str, row: Any, columns: Columns, depth: int = _GROUP_DEPTH) -> Rows:
    """Each question with its group's columns, such as the passage."""
    if (key := group_key(row, columns, depth)) is None:
        yield where, row
        return
    for number, member in enumerate(plain(row[key]), 1):
        for place, flat in _members(f"{where}, {key} {number}", member, columns, depth - 1):
            if isinstance(flat, Mapping):
                flat = dict(flat) | {
                    f"parent_{name}" if name in flat or name == "id" else name: value
                    for name, value in row.items()
                    if name != key
                }
            yield place, flat


def _from_lm_eval(sample: Mapping[str, Any], where: str, columns: Columns) -> Iterator[Any]:
    """The data set's own row is in ``doc``, and each request's outputs are in ``resps``."""
    row, stored_as = dict(sample["doc"]), columns.report.stored_as
    fields = {field: name for name, field in columns.fields_in(row).items()}
    for name, value in sample.items():
        if name != "doc":
            row.setdefault(name, value)
    if "id" not in fields and "doc_id" in row:
        row["id"], stored_as["id"] = row.pop("doc_id"), "doc_id"
    if not {"question", "messages", "prompt"} & fields.keys():
        stored_as["question"] = "input" if row.get("input") else "arguments"
        row["question"] = row.pop("input", None) or _first_argument(sample.get("arguments"))
    if "target" in row and not any(columns.mapping.get(f) for f in ("answers", "answer_index")):
        if "answers" in fields:
            row["original_target"] = row.pop("target")
        else:
            row["answer"], stored_as["answer"] = row.pop("target"), "target"
        if "choices" in fields and type(row.get(fields.get("answers"))) is int:
            row["answer_index"] = row.pop(fields["answers"])  # as lm-eval reads a number
            stored_as["answer_index"] = fields["answers"]
    if "response" in columns.mapping:
        yield row
        return

    outputs = sample["resps"][0] if len(sample["resps"]) == 1 else None
    if not isinstance(outputs, list) or not all(isinstance(text, str) for text in outputs):
        columns.report.where = where
        columns.report.warn("resps", "'resps' holds likelihoods, not text: there is no response.")
        yield row
        return
    del row["resps"]
    stored_as["response"] = "resps"
    if "response" in fields:
        row[f"original_{fields['response']}"] = row.pop(fields["response"])
    for number, text in enumerate(outputs):
        yield row | {"response": text} | ({"sample": number} if len(outputs) > 1 else {})


def _first_argument(arguments: Any) -> Any:
    """The text that the model was given."""
    while isinstance(arguments, Mapping | list) and arguments:
        arguments = next(iter(arguments.values() if isinstance(arguments, Mapping) else arguments))
    return arguments or None
