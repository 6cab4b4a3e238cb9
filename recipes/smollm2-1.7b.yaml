# The head that ships for SmolLM2-1.7B-Instruct. docs/results.md has the `calibrate` that follows.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
revision: 31b70e2e869a7173562077fd711b654946d38674
data: [{path: triviaqa_train.jsonl, task: trivia, limit: 4400}]
calibration_share: 0.1
gold_share: 0.1
data_name: TriviaQA
round_head: true
