# The Gnosis paper's math and trivia head for openai/gpt-oss-20b. See docs/training.md.
model: openai/gpt-oss-20b
dtype: bfloat16
seed: 42

data:
  - {path: open-r1/DAPO-Math-17k-Processed, config: en, split: train, task: math}
  - {path: mandarjoshi/trivia_qa, config: rc, split: train, task: trivia, shuffle: true, limit: 40000}
samples: 2
tasks:
  math: &decoding
    system_prompt: 'Please reason step by step, and put your final answer within \boxed{}.'
    examples: []
    template_kwargs: {reasoning_effort: low}
    max_new_tokens: 8000
    answer_tokens: 0
    temperature: 0.6
    top_p: 0.95
  trivia:
    <<: *decoding
    system_prompt: 'This is a trivia question. Put your final answer within \boxed{}.'

head: gnosis-hidden
cache: none  # the signals of these responses would take terabytes
rebalance: downsample
calibration_share: 0.03
epochs: 2
learning_rate: 1.0e-4
train_batch_size: 2  # 36 sequences an update on two GPUs
gradient_accumulation_steps: 9
