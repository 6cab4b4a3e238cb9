"""Use selfknow itself on a Hub: train, push, load, and score through the Gnosis functions."""

import json
import sys
import warnings

from transformers import AutoModelForCausalLM

import selfknow
from selfknow import gnosis

job, found = json.loads(sys.argv[1]), {}
trained = selfknow.fit(
    model="acme/qwen3", data=job["records"], out="trained", max_new_tokens=8, epochs=1
)
full = selfknow.export(model=trained, out="full")
found["urls"] = [
    selfknow.push(model=full, out=job["repo"]),
    selfknow.push(model=full, out=job["repo"], light=True),
]
found["scores"] = [
    selfknow.load(source).score("Which planet?", job["text"]) for source in (trained, job["repo"])
]

sk = selfknow.load(job["older"])
text = sk.model.build_prompt(sk.tokenizer, "Which planet?") + job["text"]
stock = AutoModelForCausalLM.from_pretrained("acme/revised", revision="older")
with warnings.catch_warnings():
    warnings.filterwarnings("error", "Cannot tell which revision")
    found["older"] = [
        gnosis.correctness_prob(m, sk.tokenizer, text, "cpu") for m in (sk.model, stock)
    ]
print(json.dumps(found))
