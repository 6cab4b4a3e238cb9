# The starter head. Give --data the 8,833 TriviaQA training questions described in docs/results.md.
model: HuggingFaceTB/SmolLM2-360M-Instruct
revision: a10cc1512eabd3dde888204e902eca88bddb4951
dtype: float32
task: trivia
limit: 6833  # the last 2,000 questions stay untouched, to certify a threshold on
data_name: TriviaQA
round_head: true
