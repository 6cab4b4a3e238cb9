"""Make long answers whose wrong sentences are marked, for the shipped heads to train on.

    python -m benchmarks.long_answers --model MODEL --data FOLDER --out long_answers.jsonl

FOLDER holds the public sets. With `--test`, it writes only the model's own answers, to test sets.
"""

import argparse
import json
import re
from pathlib import Path
from random import Random

import selfknow
from selfknow.chat.segments import MARKER
from selfknow.data.readers import read_records
from selfknow.data.records import Record, question_key
from selfknow.data.spans import response_sentences
from selfknow.jobs.journal import Journal
from selfknow.labels.entailment import Entailment
from selfknow.labels.rules import grade_response
from selfknow.train.general import marked_answers

ENTAILMENT = "facebook/bart-large-mnli"
QUIZ = (
    ("system", "Answer each numbered question on its own line, in one full sentence."),
    ("user", "1. Who wrote Emma?\n2. What is the capital of Peru?\n3. How many legs has an ant?"),
    (
        "assistant",
        "1. Jane Austen wrote Emma.\n2. Peru's capital is Lima.\n3. An ant has six legs.",
    ),
)
REQUESTS = (
    "Summarise the passage in three sentences.",
    "What does the text say? Explain it in a few simple sentences.",
    "List four facts from the passage.",
)


def biographies(folder: Path, limit: int) -> list[Record]:
    records = []
    for row in read_records(folder / "wikibio_gpt3.jsonl", columns="task=", limit=limit):
        name = row["question"].partition(" about ")[2].partition(" -lrb-")[0].title()
        asked = {"question": f"Tell me about {name}.", "task": "trivia"}
        records.append(asked | {"response": row["response"], "spans": row["spans"]})
    return records


def solutions(folder: Path, limit: int) -> list[Record]:
    tests = [folder / f"{name}.jsonl" for name in ("processbench_gsm8k", "gsm8k_test")]
    taken = set(map(question_key, read_records(tests)))
    rows = [r for r in read_records(folder / "mr_gsm8k.jsonl") if question_key(r) not in taken]
    return Random(0).sample(rows, limit)


def quizzes(model: str, questions: list[Record]) -> list[Record]:
    """Three questions to a reply, whose lines the rules grade."""
    threes = list(zip(*[iter(questions)] * 3, strict=False))
    lists = ["\n".join(f"{n}. {r['question']}" for n, r in enumerate(t, 1)) for t in threes]
    chats = [[{"role": r, "content": c} for r, c in (*QUIZ, ("user", text))] for text in lists]
    records = []
    for three, record in zip(threes, replies(model, [{"messages": c} for c in chats]), strict=True):
        lines = list(re.finditer(r"^\d\. (.+)", record["response"], re.MULTILINE))
        if len(lines) == len(record["response"].splitlines()) == len(three):
            graded = zip(three, lines, strict=True)
            wrong = [line for q, line in graded if not grade_response(q | {"response": line[1]})]
            records.append(
                record | {"spans": [{"start": w.start(), "end": w.end()} for w in wrong]}
            )
    return records


def summaries(model: str, rows: list[Record], limit: int, work: Path) -> list[Record]:
    """A sentence is right if the entailment model finds that the passage entails it."""
    passages = sorted({row["context"] for row in rows if len(row["context"]) < 900})
    asked = [
        {
            "context": passage,
            "messages": [
                {"role": "system", "content": "You are a helpful assistant."},
                {"role": "user", "content": REQUESTS[i % len(REQUESTS)]},
            ],
        }
        for i, passage in enumerate(Random(0).sample(passages, limit))
    ]
    records, claims = replies(model, asked), []
    for record in records:
        record["spans"] = []
        for start, end in response_sentences(record):
            said = record["response"][start:end]
            if not said.endswith(":"):  # a lead-in claims nothing
                marker = MARKER.match(said)
                claims.append((record, start, end, said[marker.end() if marker else 0 :]))
    entailment = Entailment(ENTAILMENT, memory=Journal(work, "entailment"))
    verdicts = entailment.entails([(record["context"], said) for record, _, _, said in claims])
    for (record, start, end, _), entails in zip(claims, verdicts, strict=True):
        if not entails:
            record["spans"].append({"start": start, "end": end})
    return records


def replies(model: str, asked: list[Record]) -> list[Record]:
    records = selfknow.generate(model=model, data=asked, task="trivia", max_new_tokens=160)
    return [dict(record) for record in records]


def make(model: str, folder: Path, test: bool, share: float, work: Path) -> dict[str, list[Record]]:
    if test:
        questions = read_records(folder / "triviaqa_test.jsonl", limit=360)
        passages = read_records(folder / "squad2_test.jsonl")
    else:  # questions that are neither fitted singly nor held out
        questions = read_records(folder / "triviaqa_train.jsonl")[6833:7333]
        passages = read_records(folder / "squad2_fit.jsonl")
    own = {
        "quizzes": quizzes(model, questions),
        "summaries": summaries(model, passages, 50 if test else 80, work),
    }
    if test:
        return own
    public = {"wikibio_gpt3": biographies(folder, 160), "mr_gsm8k": solutions(folder, 250)}
    kept = {name: records[: round(share * len(records))] for name, records in public.items()}
    return own | {"written": marked_answers()} | kept


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--public", type=float, default=1, help="the share of public rows to keep")
    flags = parser.parse_args()
    (work := Path(f"{flags.out}.work")).mkdir(exist_ok=True)
    sets = make(flags.model, flags.data, flags.test, flags.public, work)
    rows = [record | {"data_source": name} for name, records in sets.items() for record in records]
    flags.out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
