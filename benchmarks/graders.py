"""How often the built-in graders agree with reference labels, and how fast trivia is graded.

    python benchmarks/graders.py FOLDER [--rows 200000] [--passages ANSWERS.jsonl]

FOLDER holds grader_evouna_triviaqa.jsonl, grader_gsm8k.jsonl and grader_math.jsonl, whose rows have
`question`, `answers`, `response` and `correct`. Timing also needs triviaqa_train.jsonl.

ANSWERS.jsonl is what `selfknow generate` wrote for questions that have a `context`. Of its answers
that hold the gold word for word, this counts those that the grader accepts, with the passage in
each place where people put it, and prints the others to be read.
"""

import argparse
import json
import re
import time
import zlib
from pathlib import Path

from selfknow.data.records import context_text
from selfknow.labels.rules import grade_response
from selfknow.labels.rules.words import strip_accents


def read(path: Path) -> list[dict]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def whole_words(row: dict) -> bool:
    """The baseline: an alias occurs in the response, case, accents and articles aside."""

    def normal(text: str) -> str:
        words = re.findall(r"\w+", strip_accents(text).casefold())
        return " ".join(word for word in words if word not in ("a", "an", "the"))

    response = f" {normal(row['response'])} "
    return any(alias and f" {alias} " in response for alias in map(normal, row["answers"]))


def report(name: str, rows: list[dict], labels: list[bool | None]) -> None:
    pairs = [(row["correct"], label) for row, label in zip(rows, labels, strict=True)]
    agreement = sum(truth == label for truth, label in pairs) / len(pairs)
    on_wrong = [bool(label) for truth, label in pairs if not truth]
    print(
        f"{name:38} {len(rows):5} rows  agreement {agreement:.4f}  accepts {sum(on_wrong)} of "
        f"{len(on_wrong)} wrong ({sum(on_wrong) / len(on_wrong):.1%})  "
        f"ungraded {labels.count(None)}"
    )


def with_passage_moved(row: dict) -> dict[str, dict]:
    """The row as it is, and with its passage pasted elsewhere."""
    passage, question = context_text(row), row["question"]
    bare = {name: row.get(name) for name in ("answers", "response", "finish_reason")}
    turns = [{"role": "system", "content": passage}, {"role": "user", "content": question}]
    return {
        "in `context`": row,
        "labelled, in the question": bare
        | {"question": f"Context: {passage}\nQuestion: {question}"},
        "before the question": bare | {"question": f"{passage} {question}"},
        "after the question": bare | {"question": f"{question}\n\n{passage}"},
        "in a system turn": bare | {"messages": turns},
    }


def report_passages(rows: list[dict]) -> None:
    rows = [row for row in rows if row.get("answerable") is not False]
    holds = [whole_words(row) for row in rows]
    print(f"{sum(holds)} of {len(rows)} answers hold the gold")
    moved = [with_passage_moved(row) for row in rows]
    refused: dict[int, list[str]] = {}
    for place in moved[0]:
        labels = [bool(grade_response(layouts[place])) for layouts in moved]
        missed = [i for i, label in enumerate(labels) if holds[i] and not label]
        accepted = sum(holds) - len(missed)
        print(
            f"Passage {place:26} accepts {accepted} of them ({accepted / sum(holds):.1%}), "
            f"and {sum(labels) - accepted} others"
        )
        for i in missed:
            refused.setdefault(i, []).append(place)
    for i, places in refused.items():
        shown = {name: rows[i][name] for name in ("question", "answers", "response")}
        print(f"Refused in {len(places)} of {len(moved[0])} places: {shown}")


def time_trivia(questions: list[dict], count: int) -> None:
    """Every fifth response is one of its question's aliases, and the rest are another's."""
    start = time.process_time()
    for i in range(count):
        row = questions[i % len(questions)]
        aliases = (row if i % 5 == 0 else questions[i * 7919 % len(questions) - 1])["answers"]
        grade_response(row | {"response": f"The answer is {aliases[i % len(aliases)]}."})
    print(f"Trivia, {count:,} rows: {time.process_time() - start:.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[], help="time this many rows")
    parser.add_argument("--passages", type=Path, help="answers to questions with a `context`")
    args = parser.parse_args()

    evouna = read(args.folder / "grader_evouna_triviaqa.jsonl")
    for parity, half in enumerate(["development", "held-out"]):
        rows = [row for row in evouna if zlib.crc32(row["question"].encode()) % 2 == parity]
        report(f"EVOUNA {half}, whole words", rows, [whole_words(row) for row in rows])
        report(f"EVOUNA {half}, selfknow", rows, [grade_response(row) for row in rows])
    for name in ("grader_gsm8k", "grader_math"):
        rows = read(args.folder / f"{name}.jsonl")
        report(name, rows, [grade_response(row, "math") for row in rows])
    if args.passages:
        report_passages(read(args.passages))
    for count in args.rows:
        time_trivia(read(args.folder / "triviaqa_train.jsonl"), count)


if __name__ == "__main__":
    main()
