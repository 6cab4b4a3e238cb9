"""Reading and editing checkpoints, for the tests of this folder."""

import json
import shutil

import tiny
import torch

import selfknow

QUESTION, ANSWER = "Which planet?", "The answer is red."


def score(source):
    return selfknow.load(source).score(QUESTION, ANSWER)


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def edited(checkpoint, out, **changes):
    """A copy, with each of `changes` laid over the mapping of that name in the selfknow block."""
    shutil.copytree(checkpoint, out)
    config = config_of(out)
    for key, values in changes.items():
        config["selfknow"][key] |= values
    (out / "config.json").write_text(json.dumps(config))
    return out


def untrained(backbone, out):
    """A full checkpoint whose head has no results."""
    torch.manual_seed(0)
    selfknow.load_model(backbone, new_head=True, dtype="auto").save_pretrained(out)
    tiny.tokenizer().save_pretrained(out)
    return out
