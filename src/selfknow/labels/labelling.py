"""Read and grade a command's records. Nothing here loads a model, unless one is asked for."""

import logging
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from selfknow.data.readers import read_records, source_name
from selfknow.data.records import FIELDS, Record
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.jobs.journal import Journal, digest
from selfknow.jobs.model_versions import auxiliary_version
from selfknow.jobs.options import DataOptions
from selfknow.jobs.run_file import GIVEN_LABELS, read_run
from selfknow.labels.options import GradeOptions
from selfknow.labels.rules import Grader, grade_records, is_gradable, resolve_grader
from selfknow.labels.settling import settle
from selfknow.labels.sources import (
    GOLD,
    JUDGE_WITH_GOLD,
    LABEL_SOURCE,
    OWN_GRADER,
    gold_free_sources,
)

log = logging.getLogger("selfknow")
_JUDGED = [name for name in FIELDS if name not in ("id", "sample", "correct", "p_correct")]


def read_data(
    options: DataOptions,
    need: Sequence[str] = ("question",),
    need_columns: Sequence[str] = (),
    *,
    spooled: bool = False,
    sourced: bool = False,
) -> list[Record]:
    return read_records(
        options.required("data"),
        need=need,
        need_columns=need_columns,
        columns=options.columns,
        encoding=options.encoding,
        task=options.task,
        limit=options.limit,
        seed=options.seed,
        spooled=spooled,
        sourced=sourced,
    )


def open_grader(options: GradeOptions) -> Grader | None:
    """The grader that replaces the built-in ones, if any. Call it before long work starts."""
    if options.grader is not None and options.judge is not None:
        raise SelfKnowError("Give --grader or --judge, not both.")
    if options.settle is not None:
        if options.grader is not None or options.judge is not None:
            raise SelfKnowError("--settle is for the built-in rules, not for --grader or --judge.")
        from selfknow.labels.entailment import entailment_label

        entailment_label(options.settle)
    if options.judge is not None:
        from selfknow.engines.auxiliary import open_auxiliary
        from selfknow.labels.judge import Judge

        return Judge(open_auxiliary(options, "judge"))
    if options.judge_endpoint is not None:
        raise SelfKnowError("--judge-endpoint needs --judge, the model's name on that server.")
    if isinstance(options.grader, str):
        return resolve_grader(options.grader)
    return options.grader


def check_gradable(records: Sequence[Record], options: GradeOptions) -> None:
    """Refuse, before anything is generated, data of which no row could get a label."""
    columns = f"The columns found are {', '.join(records[0])}."
    labelled = any(record.get("correct") is not None for record in records)
    if labelled and all(record.get("response") is None for record in records):
        raise SelfKnowError(
            f"The rows have `correct` labels, but no `response` for them to be about. {columns} "
            "Map it with --columns response=NAME, or set the labels aside with --columns correct=."
        )
    if not labelled and options.grader is None and not any(map(is_gradable, records)):
        raise SelfKnowError(
            f"No row has gold `answers`, or a `response` with a `correct` label. {columns} Map one "
            "with --columns answers=NAME, or give --grader."
        )


def label(
    records: Sequence[Record], grader: Grader | None, options: GradeOptions, work: Path
) -> None:
    """Set `correct` in place, on every process. A model's verdicts are kept in `work`."""

    def labels() -> list[Record]:
        chosen, source = grader, GOLD if grader is None else OWN_GRADER
        if grader is not None and options.judge is not None:
            version = auxiliary_version(options.judge, options.judge_endpoint, work)
            chosen = _Remembered(grader, Journal(work, f"verdicts-{version[:12]}"))
            source = JUDGE_WITH_GOLD
        fresh = [record for record in records if options.regrade or record.get("correct") is None]
        summary = grade_records(
            records, task=options.task, grader=chosen, regrade=options.regrade, source=source
        )
        log.log(logging.WARNING if summary.failed else logging.INFO, "Graded: %s.", summary)
        if options.settle is not None:
            _settle(fresh, options.settle, options, work)
        return [{name: r[name] for name in ("correct", LABEL_SOURCE) if name in r} for r in records]

    for record, found in zip(records, processes.on_first(labels), strict=True):
        record.update(found)


def _settle(records: Sequence[Record], name: str, options: GradeOptions, work: Path) -> None:
    from selfknow.labels.entailment import Entailment

    memory = Journal(work, f"entailment-{auxiliary_version(name, None, work)[:12]}")
    entailment = Entailment(name, getattr(options, "device", None), memory)
    right = settle(records, entailment, options.task)
    log.info("%s found %d of the wrong answers right.", name, right)


def describe_labelling(options: GradeOptions, records: Sequence[Record]) -> dict[str, str]:
    """Call it before grading: a grader is not credited with labels that it leaves as they are."""
    kept = [not options.regrade and record.get("correct") is not None for record in records]
    names = str(read_run(options.data).get("grader", GIVEN_LABELS)).split(", ") if any(kept) else []
    if not all(kept):
        names.append(describe_grader(options))
    names += gold_free_sources(compress(records, kept))
    return {"grader": ", ".join(dict.fromkeys(names))}


def describe_grader(options: GradeOptions) -> str:
    if options.judge:
        return f"the judge {source_name(options.judge)} (model-labelled)"
    if options.settle:
        return f"built-in with {source_name(options.settle)} for close answers (model-labelled)"
    if callable(options.grader):
        return getattr(options.grader, "__qualname__", type(options.grader).__name__)
    return Path(options.grader).name if options.grader else "built-in"


class _Remembered:
    """A judge that is asked about a row once, however often the run is started."""

    def __init__(self, judge: Grader, verdicts: Journal) -> None:
        self._judge, self._verdicts = judge, verdicts
        self.concurrency = getattr(judge, "concurrency", None)

    def __call__(self, record: Record) -> bool | None:
        key = digest([record.get(name) for name in _JUDGED])
        if key not in self._verdicts:
            self._verdicts.add({key: self._judge(record)})
        return self._verdicts[key]
