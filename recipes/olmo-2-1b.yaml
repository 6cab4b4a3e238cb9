# The head that ships for OLMo-2-1B, mostly for math. docs/results.md has the `calibrate` that follows.
model: allenai/OLMo-2-0425-1B-Instruct
revision: 48d788eca847d4d7548f375ad03d3c9312f6139e
data:
  # The model was itself trained on GSM8K's training split, so it makes few mistakes there.
  - {path: recipes/data/word_problems.jsonl, task: math}
  - {path: gsm8k_train.jsonl, task: math, limit: 1008}
  - {path: triviaqa_train.jsonl, task: trivia, limit: 900}
  - {path: nq_open_train.jsonl, task: trivia, limit: 100}
  - {path: squad2_train.jsonl, task: trivia, shuffle: true, limit: 250}
  - {path: arc_easy_train.jsonl, task: choice, limit: 100}
  - {path: recipes/data/near_misses.jsonl, task: trivia, shuffle: true, limit: 150}
  - {path: recipes/data/lookups.jsonl, task: trivia, shuffle: true, limit: 150}
vary: 0.1
tasks:
  trivia: {max_new_tokens: 256}
  choice: {max_new_tokens: 256}
gold_share: 0.05
unfamiliar:
  - recipes/data/not_questions.jsonl
  - recipes/data/other_languages.jsonl
  - recipes/data/reasoning.jsonl
calibration_share: 0.08
data_name: GSM8K, TriviaQA, Natural Questions, SQuAD 2.0, ARC-Easy and model-written rows
round_head: true
