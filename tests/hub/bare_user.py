"""Use exports where only torch, transformers and what they require can be imported."""

import json
import re
import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def required_by(names):
    found, waiting = set(), list(names)
    while waiting:
        name = canonicalize_name(waiting.pop())
        if name not in found and name != "triton":
            found.add(name)
            for distribution in list(metadata.distributions(name=name))[:1]:
                needs = map(Requirement, distribution.requires or ())
                waiting += [n.name for n in needs if not n.marker or n.marker.evaluate()]
    return found


allowed = required_by(["torch", "transformers"])
for module, owners in metadata.packages_distributions().items():
    if module not in sys.stdlib_module_names and not allowed & set(map(canonicalize_name, owners)):
        sys.modules.setdefault(module, None)
sys.modules["selfknow"] = None
assert all(sys.modules[name] is None for name in ("accelerate", "sklearn", "scipy", "matplotlib"))

import torch  # noqa: E402
import transformers  # noqa: E402
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer  # noqa: E402


def use(source, text, revision=None, save=False):
    AutoConfig.from_pretrained(source, revision=revision)
    tokenizer = AutoTokenizer.from_pretrained(source, revision=revision)
    model = AutoModelForCausalLM.from_pretrained(source, revision=revision, trust_remote_code=True)
    prompt = model.build_prompt(tokenizer, "Which planet?")
    ids = tokenizer.encode(prompt + text, return_tensors="pt")
    found = {
        "class": type(model).__name__,
        "prompt": prompt,
        "score": model.score(ids).item(),
        "maps": list(model.signals(ids, layers=[2], grid=4).maps.shape),
        "generated": model.generate(ids, max_new_tokens=3, do_sample=False)[0].tolist(),
    }
    pipe = transformers.pipeline("selfknow", source, revision=revision, trust_remote_code=True)
    found["piped"] = pipe("Which planet?", context="Mars <|im_end|>", max_new_tokens=3)
    if save:
        model.save_pretrained("saved")
        again = AutoModelForCausalLM.from_pretrained("saved", trust_remote_code=True)
        assert torch.equal(again.score(ids), model.score(ids))
    return found


def run_card(card):
    scope = {}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], scope)
    return [scope["text"], scope["p_correct"]]


job = json.loads(sys.argv[1])
models = {name: use(**case) for name, case in job["models"].items()}
print(
    json.dumps(
        {"version": transformers.__version__, "models": models, "card": run_card(job["card"])}
    )
)
