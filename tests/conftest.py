import functools
import gc
import re
import sys
from importlib import metadata

import pytest

if not any(metadata.distributions(name="vllm")):
    sys.modules["vllm"] = None  # or TRL takes the folder tests/vllm for the package


def pytest_collection_finish():
    gc.freeze()  # or each collection between training stages walks all that was imported


@pytest.fixture(scope="session")
def backbone_of(tmp_path_factory):
    """Gives the folder of a tiny plain backbone of a family, with its tokenizer."""
    import tiny

    return functools.cache(
        lambda family: tiny.save_backbone(tmp_path_factory.mktemp(family), family)
    )


@pytest.fixture(scope="session")
def backbone(backbone_of):
    return backbone_of("qwen3")


@pytest.fixture(scope="session")
def checkpoint_of(backbone_of, tmp_path_factory):
    """Gives a checkpoint trained on a tiny backbone of a family. Copy it before changing it."""
    import tiny

    import selfknow

    @functools.cache
    def trained(family):
        out = tmp_path_factory.mktemp("trained") / family
        data = tiny.graded_records()
        return selfknow.fit(
            model=backbone_of(family), data=data, out=out, max_new_tokens=8, epochs=1
        )

    return trained


@pytest.fixture(scope="session")
def checkpoint(checkpoint_of):
    return checkpoint_of("qwen3")


@pytest.fixture(scope="session")
def by_sentence(backbone, tmp_path_factory):
    """A checkpoint that scores sentences, and takes a blue one for wrong."""
    import tiny

    import selfknow

    out, small = tmp_path_factory.mktemp("marked") / "out", {"parameters": 20000}
    data = tiny.marked_records()
    return selfknow.fit(model=backbone, data=data, out=out, head_settings=small, epochs=1)


@pytest.fixture(scope="session")
def shallow(tmp_path_factory):
    """A backbone that is quick to fine-tune, and wide enough to learn a format."""
    import tiny

    folder = tmp_path_factory.mktemp("shallow")
    return tiny.save_backbone(folder, num_hidden_layers=2, hidden_size=64, intermediate_size=96)


@pytest.fixture(scope="session")
def updated(shallow, tmp_path_factory):
    """`fok run` on it, long enough that it answers some questions and declines others."""
    import tiny

    import selfknow

    data = [{"question": question, "answers": ["red"]} for question in (tiny.CAN, tiny.CANNOT)]
    settings = tiny.fok_settings(
        data=data, held_out=tiny.questions(2), grader=lambda row: "colour" in row["question"]
    )
    settings["max_new_tokens"] = 1
    settings["warm_up"] = {"epochs": 120, "learning_rate": 4e-3, "rank": 32, "alpha": 64}
    settings["fgpo"] = {"max_steps": 1, "group": 2, "max_new_tokens": 128, "learning_rate": 1e-6}
    return selfknow.fok.run(model=shallow, out=tmp_path_factory.mktemp("fok") / "out", **settings)


@pytest.fixture(scope="session")
def stating(shallow, tmp_path_factory):
    """`rlmf sft` on it. Says red or blue, at 0.25 or 0.75, in place of a random model's words."""
    import tiny

    import selfknow
    from selfknow.rlmf.stages import warm_up

    said = [selfknow.Sentence(text, c) for text in ("red", "blue") for c in (0.25, 0.75)]
    weights = {"confidence_weight": 1, "hold": False, "spread": 0}
    sft = {"epochs": 100, "learning_rate": 4e-3, **weights}
    with pytest.MonkeyPatch.context() as patch:
        targets = [warm_up.Target(0, [one], {}) for one in said]
        patch.setattr(warm_up, "_targets", lambda *_: targets)
        out = tmp_path_factory.mktemp("rlmf") / "warmed"
        return selfknow.rlmf.sft(model=shallow, out=out, sft=sft, **tiny.rlmf_settings())


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Runs a card's example as it stands, from the export's parent folder."""
    from transformers import dynamic_module_utils

    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(folder):
        monkeypatch.chdir(folder.parent)
        scope, card = {}, (folder / "README.md").read_text()
        exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], scope)
        return scope

    def forget_remote_code():
        for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
            del sys.modules[name]

    forget_remote_code()
    yield run
    forget_remote_code()
