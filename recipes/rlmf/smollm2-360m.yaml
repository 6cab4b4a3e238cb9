# Stated confidence on TriviaQA. docs/results.md has its table.
#   selfknow rlmf run --config recipes/rlmf/smollm2-360m.yaml --out OUT \
#     --data triviaqa_train.jsonl --held-out held-out.jsonl
model: HuggingFaceTB/SmolLM2-360M-Instruct
dtype: bfloat16  # on a CPU without bfloat16 instructions, float32 is several times faster
data_name: TriviaQA
limit: 1500
held_out_limit: 500
references: 10
batch_size: 132

sft: {max_steps: 60}
grpo: {max_steps: 20}
