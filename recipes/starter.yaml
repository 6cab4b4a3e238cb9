# The starter head. docs/results.md describes the three files, and the `calibrate` that follows.
model: HuggingFaceTB/SmolLM2-360M-Instruct
revision: a10cc1512eabd3dde888204e902eca88bddb4951
dtype: bfloat16  # on a CPU without bfloat16 instructions, float32 is several times faster
data:
  # The last 2,000 trivia questions stay untouched, to certify a threshold on.
  - {path: triviaqa_train.jsonl, task: trivia, limit: 6833}
  - {path: arc_easy_train.jsonl, task: choice, limit: 400}
  - {path: gsm8k_train.jsonl, task: math, limit: 300}
samples: 2
tasks:
  math: {max_new_tokens: 320}
gold_share: 0.3
data_name: TriviaQA, ARC-Easy and GSM8K
round_head: true
