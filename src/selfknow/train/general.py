"""What `train` trains on when it is given no data: the general recipe of the shipped heads."""

from __future__ import annotations

import json
import math
import re
from dataclasses import replace
from random import Random

from selfknow.data.records import Record
from selfknow.jobs.options import find_shipped, read_recipe
from selfknow.train.options import GENERAL_RECIPE, TrainOptions

_TAGGED = re.compile(r"(\s*)(.*?)\{([-xc]|\d+)\}", re.DOTALL)
_HEADINGS = ("Passage {}: ", "[{}] ", "Document {}\n", "{}. ")


def with_general_data(options: TrainOptions) -> TrainOptions:
    """`limit` takes the same share of every source."""
    marked = marked_answers()
    sources = read_recipe(GENERAL_RECIPE)["data"]
    sources.append({"path": marked, "shuffle": True, "limit": len(marked)})
    share = min((options.limit or math.inf) / sum(source["limit"] for source in sources), 1)
    sources = [source | {"limit": max(round(share * source["limit"]), 1)} for source in sources]
    return replace(options, data=sources, limit=None)


def marked_answers() -> list[Record]:
    """Model-written long answers, with `spans`. recipes/data/README.md explains the file's tags.

    A quarter of the questions lose a passage, which leaves true sentences with no support.
    """
    records, draw = [], Random(0)
    lines = find_shipped("recipes/data/tagged_answers.jsonl").read_bytes().splitlines()
    for item in map(json.loads, lines):
        passages = dict(zip("123", item.get("passages", ()), strict=False))
        lost = draw.choice([*passages]) if passages and draw.random() < 0.25 else "none"
        heading = draw.choice(_HEADINGS)
        context = [heading.format(n) + text for n, text in passages.items() if n != lost]
        asked = {"question": item["question"], "context": context, "task": "trivia"}
        records += [asked | _untagged(answer, lost) for answer in item["answers"]]
    return records


def _untagged(answer: str, lost: str) -> Record:
    record: Record = {"response": "", "spans": [], "unlabelled": []}
    for gap, sentence, tag in _TAGGED.findall(answer):
        start = len(record["response"] + gap)
        record["response"] += gap + sentence
        span = {"start": start, "end": len(record["response"])}
        if tag in ("x", "c", lost):
            record["spans"].append(span)
        elif lost in tag:
            record["unlabelled"].append(span)
    return record | {"label_source": "written with its marks (model-labelled)"}
