import os

import pytest
import tiny
from openai_server import chat, serve
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import selfknow
from selfknow.jobs.model_versions import auxiliary_version


def change_a_row(folder, token):
    """So few values that the fingerprint misses them, in a file of the same size and date."""
    file = folder / "model.safetensors"
    tensors, before = {name: t.clone() for name, t in load_file(file).items()}, file.stat()
    tensors["model.embed_tokens.weight"][token] += 1
    save_file(tensors, file, metadata={"format": "pt"})
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_the_cache_notices_a_change_of_a_few_weights(tmp_path):
    backbone = tiny.save_backbone(tmp_path / "backbone")
    head = selfknow.fit(model=backbone, data=tiny.graded_records(), out=tmp_path / "head", epochs=1)

    def scores(out):
        selfknow.evaluate(model=head, data=tiny.graded_records(8, 1), out=tmp_path / out)
        return [row["p_correct"] for row in tiny.read_jsonl(tmp_path / out / "scored.jsonl")]

    before, versions = (
        scores("results"),
        [auxiliary_version(str(m), None, tmp_path) for m in (backbone, head)],
    )
    change_a_row(backbone, tiny.tokenizer().convert_tokens_to_ids("."))
    assert scores("results") == pytest.approx(scores("fresh"), abs=1e-9) != before
    assert not {auxiliary_version(str(m), None, tmp_path) for m in (backbone, head)} & set(versions)


def test_a_served_judges_verdicts_last_for_one_run(checkpoint, tmp_path):
    data = [{"question": "Why?", "answers": ["red"], "response": "Crimson."}]
    run = {"model": checkpoint, "data": data, "out": tmp_path / "results", "judge": "big"}
    for verdict, accuracy in (("yes", 1), ("no", 0)):
        with serve(lambda *_, verdict=verdict: chat(verdict)) as server:
            assert selfknow.evaluate(**run, judge_endpoint=server.url)["accuracy"] == accuracy


def test_an_adapter_put_beside_the_backbone_is_another_backbone(tmp_path):
    backbone = tiny.save_backbone(tmp_path / "backbone")
    head = selfknow.fit(model=backbone, data=tiny.graded_records(), out=tmp_path / "head", epochs=1)
    lora = LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(backbone), lora).save_pretrained(backbone)
    with pytest.raises(selfknow.SelfKnowError, match=r"another backbone.*lora_"):
        selfknow.load(head)
