# The head that ships for SmolLM2-1.7B-Instruct: the starter's recipe, on fewer rows.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
revision: 31b70e2e869a7173562077fd711b654946d38674
data:
  - {path: triviaqa_train.jsonl, task: trivia, limit: 3000}
  - {path: nq_open_train.jsonl, task: trivia, limit: 250}
  - {path: squad2_fit.jsonl, task: trivia, limit: 1000}
  - {path: boolq.jsonl, task: trivia, limit: 30}
  - {path: arc_easy_train.jsonl, task: choice, limit: 100}
  - {path: openbookqa_train.jsonl, task: choice, limit: 120}
  - {path: gsm8k_train.jsonl, task: math, limit: 20}
  - {path: recipes/data/near_misses.jsonl, task: trivia}
  - {path: recipes/data/lookups.jsonl, task: trivia}
  - long_answers.jsonl  # from benchmarks/long_answers.py, with this model and --public 0.25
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
