"""Find a row's passages, in the shapes that data sets and retrieval frameworks give them."""

import re
from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from selfknow.data.readers import values
from selfknow.data.readers.columns import Columns, Origin
from selfknow.data.readers.report import flag, listed
from selfknow.data.readers.survey import Sample, Survey
from selfknow.data.readers.values import is_blank, plain, unpack
from selfknow.data.records import Record, canonical
from selfknow.errors import SelfKnowError

_NAME = re.compile(
    r"((?:(?:retrieved|retrieval|reading|source)_?)?"
    r"(?:context|passage|paragraph|document|article|chunk|ctx)(?:s|_?text)?"
    r"|body|story|docs|retrieved_docs|source_nodes)(?:_?(\d{1,3}))?"
)
# Of those, the ones that may as well hold a word or a title: a planet, "der", a file's heading.
_LOOSE_NAME = re.compile(r"(?:body|story|docs|(?:article|document|paragraph|chunk)s?)(?:_?\d+)?")
# These often hold a passage, and as often an explanation or something else.
_VAGUE_NAME = re.compile(
    r"text|content|support|evidence|background|knowledge|excerpt|source_text"
    r"|(?!original_).*(?:context|passage|paragraph|document).*"
)
_TEXT_KEYS = (
    *("page_content", "text", "passage_text", "paragraph_text", "content", "contents"),
    *("sentences", "passage", "paragraph", "context", "contexts", "body", "snippet"),
    *("chunk", "document", "documents", "node", "kwargs", "_source"),
)
# A paragraph's number or a document's address is no passage.
_POINTER = re.compile(r"[\d.,]++|https?://\S++|[!-~]+\.(?:pdf|docx?|txt|md|html?)", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?…。！？][\"'”’»)]*$")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_PROSE_WORDS, _SENTENCE_WORDS = 6, 3
_JUDGED_CELLS = 100


def is_passage_column(name: Any, columns: Columns) -> bool:
    """Whether a column of this name is taken for the passage."""
    return columns.field_of(name) == "context" or bool(_NAME.fullmatch(canonical(name)))


def find_passages(
    record: Record, origin: Origin, columns: Columns, survey: Survey, foreign: bool
) -> None:
    """Bring ``context`` to a text or a list of texts, and warn of any passage that is left out.

    Args:
        foreign: Whether the row lacks ``format_version``. Only then do other names count.
    """
    if "context" in record:
        _take(["context"], record, origin, columns, foreign)
    groups, vague = _candidates(tuple(record))
    if columns.mapping.get("context") == "":  # so that they are not taken when read again
        for name in (name for names in groups for name in names):
            record[f"original_{name}"] = record.pop(name)
    if "context" in columns.mapping:
        return
    for names in groups:
        if foreign and "context" not in record and _are_passages(names, survey):
            _take(list(names), record, origin, columns, foreign)
    unused = [name for names in groups for name in names]
    for name in unused if "context" in record else [*unused, *vague]:
        if name in record and name not in origin:
            named = name in unused and not _LOOSE_NAME.fullmatch(canonical(name))
            _warn_if_passage(name, record, columns, named)


def _are_passages(names: tuple[Any, ...], survey: Survey) -> bool:
    name = names[0]
    loose = _LOOSE_NAME.fullmatch(canonical(name))
    return not loose or survey.decide(("passage", name), partial(_is_mostly_prose, name))


def _is_mostly_prose(name: Any, sample: Sample) -> bool:
    """A list or an object counts, since it is judged by its shape."""
    cells = (unpack(record.get(name)) for record, _ in sample)
    filled = islice((cell for cell in cells if not is_blank(cell)), _JUDGED_CELLS)
    votes = [not isinstance(cell, str | int | float) or _has_prose(cell) for cell in filled]
    return 2 * sum(votes) >= len(votes)


@lru_cache(maxsize=64)
def _candidates(names: tuple[Any, ...]) -> tuple[list[tuple[Any, ...]], list[Any]]:
    """The passage columns, best first and with numbered ones together, and the doubtful ones."""
    groups: dict[str, list[Any]] = {}
    vague = []
    for name in names:
        if name != "context" and (match := _NAME.fullmatch(canonical(name))):
            groups.setdefault(match[1], []).append(name)
        elif name != "context" and _VAGUE_NAME.fullmatch(canonical(name)):
            vague.append(name)
    order = sorted(groups, key=lambda stem: not re.search("context|passage", stem))
    return [tuple(groups[stem]) for stem in order], vague


def _take(
    names: list[Any], record: Record, origin: Origin, columns: Columns, foreign: bool
) -> None:
    """Make these columns the context, if they hold passages."""
    own = names == ["context"]
    spelled = [columns.spelled(origin["context"])] if own else names
    stored = [plain(record[name]) for name in names]
    shapes = [unpack(value) if foreign else value for value in stored]
    found = [_read(shape, value) for shape, value in zip(shapes, stored, strict=True)]
    if None in found:
        doubt = f"{listed(spelled)} holds neither text nor passages in a known shape"
        if "context" in columns.mapping or (foreign and any(map(_has_prose, stored))):
            raise SelfKnowError(
                f"{doubt}. Make it a list of texts, or set it aside with {flag('context')}"
            )
        if own:
            record["original_context"] = record.pop("context")
            columns.report.warn("context", f"{doubt}. It is kept as 'original_context'.")
        return
    texts = [text for passages in found for text in passages or () if text.strip()]
    values.read_as(listed(spelled), values.to_text, "".join(texts))
    if not own and texts and all(_POINTER.fullmatch(text.strip()) for text in texts):
        return
    for name, shape, value in zip(names, shapes, stored, strict=True):
        if not _is_only_text(shape):  # its titles, scores and sources are not to be lost
            record[f"original_{name}"] = value
    if texts or (own and shapes == [[]]):
        record["context"] = texts[0] if len(names) == 1 and texts == stored else texts
        origin["context"] = " ".join(map(canonical, spelled))
        if own:
            return
    for name in names:
        del record[name]


def _read(shape: Any, stored: Any) -> list[str] | None:
    passages = _passages(shape)
    return [stored] if passages is None and isinstance(stored, str) else passages


def _passages(value: Any) -> list[str] | None:
    """The texts of one passage or of several; None if the shape is not known."""
    value = plain(value)
    if value is None or isinstance(value, str):
        return [value or ""]
    if isinstance(value, list | tuple):
        found = [_passage(item) for item in value]
        return None if None in found else [text or "" for text in found]
    title, text = _title_and_text(value)
    if isinstance(text, list) and not isinstance(title, str):  # in columns, as on the Hub
        titled = isinstance(title, list) and len(title) == len(text)
        pairs = zip(title if titled else [None] * len(text), text, strict=True)
        return _passages([{"title": heading, "text": body} for heading, body in pairs])
    return None if (passage := _passage(value)) is None else [passage]


def _passage(item: Any, depth: int = 0) -> str | None:
    item = plain(item)
    if item is None or isinstance(item, str):
        return item or ""
    if depth > 4:
        return None
    if isinstance(item, list | tuple):
        if len(item) == 2 and isinstance(item[0], str) and isinstance(plain(item[1]), list):
            return _passage({"title": item[0], "text": item[1]}, depth + 1)  # HotpotQA
        sentences = [_passage(sentence, depth + 1) for sentence in item]
        return None if None in sentences else " ".join((s or "").strip() for s in sentences)
    title, text = _title_and_text(item)
    if text is None or (body := _passage(text, depth + 1)) is None:
        return None
    return f"{title}: {body}" if isinstance(title, str) and title.strip() else body


def _title_and_text(item: Any) -> tuple[Any, Any]:
    """From an object in a file, or a framework's own document object."""

    def get(key: str) -> Any:
        return plain(item.get(key) if isinstance(item, Mapping) else getattr(item, key, None))

    return get("title"), next((text for text in map(get, _TEXT_KEYS) if text is not None), None)


def _is_only_text(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(item is None or isinstance(item, str) for item in items)


def _has_prose(value: Any) -> bool:
    value = plain(value)
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_prose, value.values() if isinstance(value, Mapping) else value))
    if not isinstance(value, str):
        return False
    start = value.strip()[:1000]
    words = len(start.split()) + len(_UNSPACED.findall(start)) // 2
    return words >= (_SENTENCE_WORDS if _SENTENCE_END.search(start) else _PROSE_WORDS)


def _warn_if_passage(name: Any, record: Record, columns: Columns, named: bool) -> None:
    value = plain(record[name])
    if is_blank(value) or value in (record.get("context"), record.get("question")):
        return
    texts = [text for text in (_passages(value) if named else None) or () if text.strip()]
    if _has_prose(value) or not all(_POINTER.fullmatch(text.strip()) for text in texts):
        columns.report.warn(
            name,
            f"{listed([name])} is not used. If it is the passage that the question is about, use "
            f"{flag('context', name)}.",
        )
