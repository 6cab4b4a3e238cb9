# Stated confidence on TriviaQA, for a smaller model than that of docs/results.md.
#   selfknow rlmf run --config recipes/rlmf/smollm2-135m.yaml --out OUT \
#     --data triviaqa_train.jsonl --held-out triviaqa_test.jsonl
model: HuggingFaceTB/SmolLM2-135M-Instruct
data_name: TriviaQA
limit: 1500
held_out_limit: 300
references: 10
baselines: all
batch_size: 132

sft: {max_steps: 120}
grpo: {max_steps: 25}
