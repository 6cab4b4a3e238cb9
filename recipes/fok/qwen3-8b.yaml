# The settings of Fu et al. for Qwen3-8B. This recipe has never been run.
#   accelerate launch -m selfknow fok run --config recipes/fok/qwen3-8b.yaml --out OUT
model: Qwen/Qwen3-8B
dtype: bfloat16
data: mandarjoshi/trivia_qa@train
limit: 5000
auxiliary: mandarjoshi/trivia_qa@train
auxiliary_limit: 1000
held_out: mandarjoshi/trivia_qa@validation
held_out_limit: 1000
retention:
  - cais/mmlu:all@test
  - allenai/ai2_arc:ARC-Easy@test
baselines: all
probe: false
nli_model: microsoft/deberta-large-mnli
thinking: true  # FGPO's thought is then the model's own

tasks:
  trivia: {system_prompt: null, examples: [], max_new_tokens: 512}  # the bare question
samples: 32
states: 7
corrector: self
reason_judge: Qwen/Qwen2.5-3B-Instruct

op_sft: {rank: 64, alpha: 128, learning_rate: 2.0e-5, batch: 64, epochs: 1, sample_tokens: 256}
kd_ft: {rank: 16, alpha: 32, learning_rate: 1.0e-5, batch: 64, epochs: 1}
warm_up: {epochs: 0}
# The paper samples two completions, whose standardised advantages keep only their order.
fgpo:
  {rank: 16, alpha: 64, learning_rate: 5.0e-7, batch: 64, epochs: 1, group: 8, kl: 0.01,
   estimator: sampled, validation_share: 0}
