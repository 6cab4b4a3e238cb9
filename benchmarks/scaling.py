"""Reading, grading trivia and computing metrics, at two sizes.

python -m benchmarks.scaling TRIVIA.jsonl
"""

import argparse
import random
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from benchmarks.timing import print_table
from selfknow.data.readers import read_records
from selfknow.data.writers import record_line
from selfknow.eval.summary import Method, summarise
from selfknow.labels.rules import grade_records

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", type=Path, help="trivia questions with their gold answers")
questions = read_records(parser.parse_args().questions, need=("question", "answers"))
rng = random.Random(0)


def guess(row):
    return rng.choice([row, rng.choice(questions)])["answers"][0]


seconds = {}
for count in (20_000, 200_000):
    with tempfile.TemporaryDirectory() as folder:
        made = (
            {
                "question": f"{row['question']} ({number})",
                "answers": row["answers"],
                "response": f"The answer is {guess(row)}.",
                "p_correct": rng.random(),
            }
            for number, row in enumerate(islice(cycle(questions), count))
        )
        (Path(folder) / "rows.jsonl").write_bytes(b"".join(map(record_line, made)))
        start = time.process_time()
        records = read_records(Path(folder) / "rows.jsonl")
        grade_records(records)
        scores = [record["p_correct"] for record in records]
        summarise(records, [Method("head", "Head", scores, scores)])
        seconds[count] = time.process_time() - start
rows = [
    {"Rows": f"{count:,}", "CPU time": f"{value:.1f} s", "Ratio": f"{value / seconds[20_000]:.1f}×"}
    for count, value in seconds.items()
]
print_table("Read, grade and measure", rows)
