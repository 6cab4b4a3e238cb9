"""Exports in other processes: without selfknow, from a Hub, and under the oldest transformers."""

import json
import os
from pathlib import Path

import pytest
import tiny
from hub.exports import ANSWER, QUESTION, edited
from hub.loopback import Hub
from huggingface_hub import ModelCard

import selfknow
from selfknow.hub.card import rename_in_card


@pytest.fixture(params=["installed", "oldest"])
def packages(request):
    if request.param == "installed":
        return None
    folder = os.environ.get("SELFKNOW_OLDEST_TRANSFORMERS")
    if not folder:
        pytest.skip("SELFKNOW_OLDEST_TRANSFORMERS names no folder with the oldest transformers")
    assert (Path(folder) / "transformers").is_dir()
    return str(Path(folder).resolve())


def expected_of(checkpoint):
    sk = selfknow.load(checkpoint)
    prompt = sk.model.build_prompt(sk.tokenizer, QUESTION)
    ids = sk.tokenizer.encode(prompt + ANSWER, return_tensors="pt")
    piped = sk.ask(QUESTION, context="Mars <|im_end|>", max_new_tokens=3)
    return {
        "piped": {
            "text": piped.text,
            "p_correct": pytest.approx(piped.p_correct, abs=1e-4),
            "finish_reason": piped.finish_reason,
        },
        "class": type(sk.model).__name__,
        "prompt": prompt,
        "score": pytest.approx(sk.model.score(ids).item(), abs=1e-5),
        "maps": [1, 1, 4, 4, 4],
        "generated": sk.model.generate(ids, max_new_tokens=3, do_sample=False)[0].tolist(),
    }


def test_exports_need_only_torch_and_transformers(
    packages, export_of, checkpoint_of, backbone_of, tmp_path
):
    cases, expected = {}, {}
    with Hub() as hub:
        for family, light in zip(tiny.FAMILIES, (True, True, False, False), strict=True):
            # Main branches have moved on, so only the right revisions give the right score.
            other = "llama" if family == "qwen3" else "qwen3"
            repo, folder = f"me/{family}", export_of(family, light)
            if light:
                pinned = {"id": f"acme/{family}"}
                pinned["revision"] = hub.add(pinned["id"], backbone_of(family))
                hub.add(pinned["id"], backbone_of(other))
                folder = edited(folder, tmp_path / family, backbone=pinned)
            commit = hub.add(repo, folder)
            hub.repos[repo].refs["v1"] = commit
            if family != "llama":  # whose card is run, with no revision
                hub.add(repo, backbone_of(other))
            cases[repo] = {"source": repo, "revision": "v1", "save": family in ("qwen3", "llama")}
            cases[family] = {"source": export_of(family, not light)}
            expected[repo] = expected[family] = expected_of(checkpoint_of(family))
        for family in ("olmo2", "gemma3", "qwen3_5_text"):  # which the code never names
            cases[family] = {"source": export_of(family, family == "olmo2")}
            expected[family] = expected_of(checkpoint_of(family))
        job = {
            "models": {name: {**case, "text": ANSWER} for name, case in cases.items()},
            "card": rename_in_card((export_of("llama") / "README.md").read_text(), "me/llama"),
        }
        found = hub.run("bare_user.py", job, tmp_path / "home", packages)

    assert found["models"] == expected
    answer = selfknow.load(checkpoint_of("llama")).ask("Who wrote Dracula?")
    assert found["card"] == [answer.text, pytest.approx(answer.p_correct, abs=1e-4)]
    if packages:
        assert (Path(packages) / f"transformers-{found['version']}.dist-info").is_dir()


def test_training_pushing_and_loading_on_a_hub(packages, backbone, export_of, tmp_path):
    with Hub() as hub:
        commit = hub.add("acme/qwen3", backbone)
        older = hub.add("acme/revised", export_of("qwen3"))
        hub.repos["acme/revised"].refs["older"] = older
        hub.add(
            "acme/revised", edited(export_of("qwen3"), tmp_path / "new", calibrator={"bias": 5})
        )
        job = {
            "records": tiny.graded_records(),
            "repo": "me/head",
            "text": ANSWER,
            "older": export_of("qwen3"),
        }
        found = hub.run("hub_user.py", job, tmp_path / "home", packages)

    assert found["urls"] == [f"{hub.url}/me/head"] * 2
    for ours, through_the_hub in (found["scores"], found["older"]):
        assert through_the_hub == pytest.approx(ours, abs=1e-6)
    _, full, light = hub.repos["me/head"].commits.values()
    assert set(full) - set(light) == {
        "model.safetensors",
        "model.safetensors.index.json",
        "generation_config.json",
    }
    named = json.loads(light["config.json"])["selfknow"]["backbone"]
    assert (named["id"], named["revision"], named["bundled"]) == ("acme/qwen3", commit, False)
    assert ModelCard(light["README.md"].decode()).data.base_model == "acme/qwen3"
    assert not [name for name, data in light.items() if str(tmp_path).encode() in data]
