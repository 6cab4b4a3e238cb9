# An update of 400 TriviaQA questions. docs/results.md has its figures.
#   selfknow fok run --config recipes/fok/smollm2-360m.yaml --out OUT \
#     --data triviaqa_train.jsonl --auxiliary triviaqa_train.jsonl --held-out held-out.jsonl \
#     --retention mmlu_sample.jsonl
model: HuggingFaceTB/SmolLM2-360M-Instruct
dtype: bfloat16  # on a CPU without bfloat16 instructions, float32 is several times faster
data_name: TriviaQA
limit: 400
auxiliary_limit: 800
held_out_limit: 500
retention_limit: 200
baselines: elical,consis_lex
sampled_limit: 500
baseline_samples: 5
batch_size: 64

samples: 5
states: 3
op_sft: {batch: 16, micro_batch: 16, epochs: 2}
kd_ft: {max_steps: 60}
warm_up: {max_steps: 60}
fgpo: {max_steps: 20}
