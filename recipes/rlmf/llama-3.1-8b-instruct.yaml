# The settings of Liu et al. for Llama-3.1-8B-Instruct. This recipe has never been run.
#   accelerate launch -m selfknow rlmf run --config recipes/rlmf/llama-3.1-8b-instruct.yaml --out OUT \
#     --data POPQA_TRAIN --sft-data TEN SETS … --held-out TEST --agreement-endpoint URL
# The paper reinforces on PopQA's questions about directors, screenwriters, producers, authors,
# birthplaces and occupations. It warms up on 200 questions from each of PopQA, SelfAware, SimpleQA,
# SciQ, MATH, UMWP, HaluEval, MMLU, ARC-Challenge and SuperGLUE, with a 4-bit base and 8-bit AdamW;
# here the base is in 16 bits and AdamW in 32.
model: meta-llama/Llama-3.1-8B-Instruct
dtype: bfloat16
sft_limit: 2000
keep: 2000
held_out_limit: 1000
references: 20
agreement: Qwen/Qwen3-32B-FP8
baselines: all
probe: false

tasks:
  trivia:
    {system_prompt: Answer briefly., examples: [], max_new_tokens: 256,
     temperature: 1.0, min_p: 0.1}

sft: {rank: 32, alpha: 64, learning_rate: 3.0e-5, batch: 8, epochs: 5, validation_share: 0.1}
grpo:
  {rank: 64, alpha: 64, dropout: 0.05, learning_rate: 5.0e-6, batch: 2, group: 32, kl: 0.1,
   credit: all, validation_share: 0, epochs: 100, max_steps: 1500,
   temperature: 1.0, min_p: 0.1}
