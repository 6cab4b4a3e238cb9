# What `selfknow train` does when it is given no --data: the shipped heads' mix, from the Hub.
# Model-written long answers are added to these sources, so that the head scores sentences.
data:
  - {path: mandarjoshi/trivia_qa, limit: 8000}
  - {path: google-research-datasets/nq_open, task: trivia, limit: 1400}
  - {path: rajpurkar/squad_v2, task: trivia, shuffle: true, limit: 3800}
  - {path: google/boolq, task: trivia, limit: 200}
  - {path: allenai/ai2_arc, limit: 500}
  - {path: "allenai/openbookqa:main", task: choice, limit: 300}
  - {path: openai/gsm8k, limit: 100}
  - {path: recipes/data/near_misses.jsonl, task: trivia, shuffle: true, limit: 796}
  - {path: recipes/data/lookups.jsonl, task: trivia, shuffle: true, limit: 300}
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
certify_share: 0.15
data_name: TriviaQA, Natural Questions, SQuAD 2.0, BoolQ, ARC-Easy, OpenBookQA, GSM8K and model-written rows
