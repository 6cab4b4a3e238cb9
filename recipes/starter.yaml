# The starter head. docs/results.md describes the files, and the `calibrate` that follows.
model: HuggingFaceTB/SmolLM2-360M-Instruct
revision: a10cc1512eabd3dde888204e902eca88bddb4951
data:
  # What the limits leave of these files stays untouched, to certify a threshold on.
  - {path: triviaqa_train.jsonl, task: trivia, limit: 6833}
  - {path: nq_open_train.jsonl, task: trivia, limit: 1200}
  - {path: squad2_fit.jsonl, task: trivia}
  - {path: boolq.jsonl, task: trivia, limit: 200}
  - {path: arc_easy_train.jsonl, task: choice, limit: 400}
  - {path: openbookqa_train.jsonl, task: choice, limit: 300}
  - {path: gsm8k_train.jsonl, task: math, limit: 100}
  - {path: recipes/data/near_misses.jsonl, task: trivia}
  - {path: recipes/data/lookups.jsonl, task: trivia}
  - long_answers.jsonl  # from benchmarks/long_answers.py
samples: 2
vary: 0.3
tasks:
  trivia: {max_new_tokens: 256}
  choice: {max_new_tokens: 256}
settle: facebook/bart-large-mnli
gold_share: 0.12
unfamiliar:
  - recipes/data/not_questions.jsonl
  - recipes/data/other_languages.jsonl
  - recipes/data/reasoning.jsonl
calibration_share: 0.08
data_name: TriviaQA, Natural Questions, SQuAD 2.0, BoolQ, ARC-Easy, OpenBookQA, GSM8K, MR-GSM8K, WikiBio GPT-3 and model-written rows
round_head: true
