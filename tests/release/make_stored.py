"""Write a tiny example of each stored format, and what the library then gives for it.

    PYTHONPATH=tests python tests/release/make_stored.py tests/release/stored/NEW

Do so once for each new format version. Never write an old folder again: later code must open it.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import conftest  # noqa: F401 (it keeps the folder tests/vllm from passing for the package)
import tiny

import selfknow

QUESTION = "What colour is box number 7?"
CHECKPOINTS = ("light", "full", "fok", "rlmf")


def outputs(checkpoint):
    sk = selfknow.load(checkpoint, device="cpu")
    answer = sk.ask(QUESTION, max_new_tokens=4)
    return {
        "prompt": sk.model.build_prompt(sk.tokenizer, QUESTION),
        "text": answer.text,
        "decision": answer.decision,
        "p_correct": answer.p_correct,
        "p_answerable": sk.p_answerable(QUESTION),
    }


def main(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "head_dim": 4}
    tiny.save_backbone(Path("backbone"), **shape)
    rows = {"data": tiny.graded_records(), "data_name": "boxes", "max_new_tokens": 4}
    selfknow.fit(model="backbone", out="light", head_settings={"parameters": 500}, **rows)
    selfknow.calibrate(model="light", data=tiny.graded_records(seed=1), max_error=0.9)
    sk = selfknow.load("light")
    sk.model.save_pretrained("full")
    sk.tokenizer.save_pretrained("full")

    asked = {"data": tiny.questions(4), "grader": tiny.coin_grader}
    selfknow.generate(model="light", out="records.jsonl", **asked)
    selfknow.evaluate(model="light", data="records.jsonl", out="results")
    selfknow.fok.run(model="backbone", out="fok", **tiny.fok_settings(data=tiny.questions(4)))
    brief = {"references": 2, "max_new_tokens": 3, "grpo": {"max_new_tokens": 96}}
    selfknow.rlmf.sft(model="backbone", out="rlmf", max_steps=2, sft={"rank": 2}, **brief, **asked)
    selfknow.rlmf.evaluate(model="rlmf", out="rlmf-results", **brief, **asked)

    for work in Path().glob("*.work"):
        shutil.rmtree(work)
    for page in Path().glob("*/report.html"):  # large, and read by nothing
        page.unlink()
    for path in Path().rglob("*.json"):  # so that the folder can move
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
    expected = {name: outputs(name) for name in CHECKPOINTS}
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
