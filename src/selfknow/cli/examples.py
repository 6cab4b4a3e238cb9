"""What each command's help opens with."""

EXAMPLES = {
    "ask": """
selfknow ask "Who wrote Dracula?"
selfknow ask --context-file report.txt --sentences "What went wrong?"
selfknow ask                                  # a chat
selfknow ask --json < questions.txt           # one question a line""",
    "generate": "selfknow generate --data questions.csv --out answers.jsonl",
    "grade": "selfknow grade --data answers.jsonl --out graded.jsonl",
    "train": """
selfknow train --model Qwen/Qwen3-4B --out my-head    # on public data sets
selfknow train --model Qwen/Qwen3-4B --data questions.csv --out my-head""",
    "score": "selfknow score --model my-head --data answers.jsonl --out scored.csv",
    "evaluate": "selfknow evaluate --model my-head --data test.csv --out results",
    "calibrate": """
selfknow calibrate --model my-head --data held-out.csv --max-error 0.2
selfknow calibrate --model my-head --data new-logs.jsonl --to-label sheet.xlsx
selfknow calibrate --model my-head --data sheet.xlsx --adapt --max-error 0.2""",
    "serve": """
selfknow serve                                # http://127.0.0.1:8000
selfknow serve --model my-head --on-abstain withhold""",
    "export": "selfknow export --model my-head --out my-export",
    "push": "selfknow push --model my-head --out me/my-head",
    "fok run": "selfknow fok run --model Qwen/Qwen3-4B --data facts.csv --out taught",
    "rlmf run": "selfknow rlmf run --model Qwen/Qwen3-4B --data questions.csv --out candid",
}
