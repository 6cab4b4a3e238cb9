# An update of 400 TriviaQA questions. docs/results.md has its figures.
#   selfknow fok run --config recipes/fok/smollm2-360m.yaml --out OUT \
#     --data triviaqa_train.jsonl --auxiliary triviaqa_train.jsonl --held-out triviaqa_test.jsonl \
#     --retention arc_easy_test.jsonl mmlu_sample.jsonl
model: HuggingFaceTB/SmolLM2-360M-Instruct
dtype: bfloat16  # on a CPU without bfloat16 instructions, float32 is several times faster
data_name: TriviaQA
limit: 400
auxiliary_limit: 800
held_out_limit: 500
retention_limit: 200
baselines: all
sampled_limit: 200
baseline_samples: 5

samples: 6
states: 3
op_sft: {learning_rate: 4.0e-4, epochs: 1, anchor: 0.35, anchor_weight: 2}
kd_ft: {max_steps: 150}
warm_up: {max_steps: 100}
fgpo: {max_steps: 8, learning_rate: 2.0e-6}
