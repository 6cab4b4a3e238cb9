"""GRPO's rollouts in TRL's vLLM."""

import tiny

import selfknow
from selfknow.engines.local import LocalEngine
from selfknow.fok.stages import fgpo
from selfknow.train.vllm_rollouts import TrlEngine


def test_rollouts_follow_the_weights_as_they_are_trained(shallow, tmp_path, monkeypatch):
    """With `top_k` at 1, our own engine must write the same, after the earlier adapters too."""
    from trl.generation import vllm_generation as trl

    on_cpu = {"enforce_eager": True, "kv_cache_memory_bytes": 1 << 28, "dtype": "float32"}
    on_cpu |= {"compilation_config": {"custom_ops": ["none"]}, "block_size": 32}
    start = trl.LLM
    monkeypatch.setattr(trl, "LLM", lambda **given: start(**given | on_cpu))
    stream, steps = TrlEngine.stream, []

    def compared(self, requests, spec=None):
        [theirs] = stream(self, requests)
        model = self._generation.model.get_base_model()
        own = LocalEngine(model, tiny.tokenizer()).stream(requests)
        ours = {i: done for step in own for i, done in step.items()}
        for i, done in theirs.items():
            assert (done.text, done.finish_reason) == (ours[i].text, ours[i].finish_reason)
        steps.append(sorted(done.text for done in theirs.values()))
        yield theirs

    monkeypatch.setattr(TrlEngine, "stream", compared)
    monkeypatch.setattr(fgpo, "FokReward", lambda *_: lambda rows: [(0, False)] * len(rows))
    monkeypatch.setattr(
        fgpo.ForcedTrainer, "_token_advantages", lambda t: [[-1.0] * len(c) for c in t._completions]
    )
    settings = tiny.fok_settings(data=tiny.questions(4), dtype="float32", probe=False)
    settings["fgpo"] |= {"use_vllm": True, "top_k": 1, "epochs": 2, "max_new_tokens": 3}
    selfknow.fok.fgpo(model=shallow, out=tmp_path / "out", **settings)
    assert len(steps) == 2 and steps[0] != steps[1]
