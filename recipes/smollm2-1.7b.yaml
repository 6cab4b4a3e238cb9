# The head that ships for SmolLM2-1.7B-Instruct. docs/results.md has the `calibrate` that follows.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
revision: 31b70e2e869a7173562077fd711b654946d38674
dtype: bfloat16  # on a CPU without bfloat16 instructions, float32 is several times faster
data: [{path: triviaqa_train.jsonl, task: trivia, limit: 4500}]
calibration_share: 0.11
gold_share: 0.15
data_name: TriviaQA
round_head: true
