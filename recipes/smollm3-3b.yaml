# The head that ships for SmolLM3-3B, with thinking off and on. docs/results.md has the `calibrate` that follows.
model: HuggingFaceTB/SmolLM3-3B
revision: fcdab600285a1a9288ed2b08a38e2499bb9cca79
data:
  - {path: triviaqa_train.jsonl, task: trivia, limit: 3300}
  - {path: nq_open_train.jsonl, task: trivia, limit: 200}
  - {path: squad2_train.jsonl, task: trivia, shuffle: true, limit: 200}
  - {path: arc_easy_train.jsonl, task: choice, limit: 40}
  - {path: recipes/data/near_misses.jsonl, task: trivia, shuffle: true, limit: 80}
  - {path: recipes/data/lookups.jsonl, task: trivia, shuffle: true, limit: 60}
vary: 0.08
thinking_share: 0.1
tasks:
  trivia: {max_new_tokens: 1024, answer_tokens: 128}
  choice: {max_new_tokens: 1024, answer_tokens: 128}
gold_share: 0.01
epochs: 1
unfamiliar:
  - recipes/data/not_questions.jsonl
  - recipes/data/other_languages.jsonl
  - recipes/data/reasoning.jsonl
calibration_share: 0.08
data_name: TriviaQA, Natural Questions, SQuAD 2.0, ARC-Easy and model-written rows
round_head: true
