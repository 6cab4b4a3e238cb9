"""`signals` against the stock classes' own hidden states, attention weights and logits."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

import selfknow
from selfknow import SelfKnowError

families = pytest.mark.parametrize("family", tiny.FAMILIES)


def tokens(length, seed=0):
    return torch.randint(
        3, tiny.VOCABULARY, (1, length), generator=torch.Generator().manual_seed(seed)
    )


def from_position(ids, start):
    return (torch.arange(ids.shape[1]) >= start).long().expand_as(ids)


@families
@pytest.mark.parametrize("attention", [None, "eager"])
def test_signals_are_what_the_stock_model_computes(backbone_of, family, attention):
    folder, ids, start, layers = backbone_of(family), tokens(29), 17, [0, 3, 4]
    stock = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    with torch.no_grad():
        expected = stock(ids, output_attentions=True, output_hidden_states=True)
    model = selfknow.load_model(folder, attn_implementation=attention)
    found = model.signals(ids, response_mask=from_position(ids, start), layers=layers, grid=8)

    close = {"atol": 2e-4, "rtol": 1e-4}
    hidden = torch.stack([expected.hidden_states[layer + 1] for layer in layers], dim=2)
    assert_close(found.hidden_states, hidden[:, start - 1 :], **close)
    weights = torch.stack([expected.attentions[layer][0] for layer in layers])
    assert_close(found.maps[0], F.adaptive_avg_pool2d(weights, 8), **close)
    stats = [
        torch.special.entr(weights).sum(-1),
        weights[..., 0],
        weights[..., :start].sum(-1),
        weights.diagonal(dim1=-2, dim2=-1),
        F.pad(weights.diagonal(-1, dim1=-2, dim2=-1), (1, 0)),
    ]
    assert_close(found.row_stats[0], torch.stack(stats, -1).movedim(2, 0)[start - 1 :], **close)

    log_p = expected.logits[0].log_softmax(-1)[start - 1 :]
    entropy = -(log_p.exp() * log_p).sum(-1)
    chosen = log_p[:-1].gather(1, ids[0, start:, None])[:, 0]
    drawn = F.pad(torch.stack([chosen, entropy[:-1], log_p[:-1].amax(-1)], dim=1), (0, 0, 1, 0))
    assert_close(found.token_confidence[0], torch.cat([drawn, entropy[:, None]], dim=1), **close)


@families
def test_logits_and_generation_are_the_stock_ones(backbone_of, family):
    stock = AutoModelForCausalLM.from_pretrained(backbone_of(family))
    model = selfknow.load_model(backbone_of(family), new_head=True)
    ids = torch.cat([tokens(20), tokens(20, seed=1)])
    mask = torch.ones_like(ids)
    mask[0, :6] = 0
    model.score(ids, mask, from_position(ids, 12))  # leaves nothing behind

    assert isinstance(model, type(stock))
    assert model.config._attn_implementation == stock.config._attn_implementation
    assert model.config._experts_implementation == stock.config._experts_implementation
    assert torch.equal(model(ids, mask).logits, stock(ids, mask).logits)
    outputs = [m.generate(ids, attention_mask=mask, max_new_tokens=5) for m in (model, stock)]
    assert torch.equal(*outputs)


def test_an_attention_function_that_reads_its_name_from_the_config_finds_it(backbone):
    """Flash attention does that, to choose its kernel."""
    names = set()

    def like_flash(module, *args, **kwargs):
        names.add(module.config._attn_implementation)
        return sdpa_attention_forward(module, *args, **kwargs)

    AttentionInterface.register("reads_its_name", like_flash)
    AttentionMaskInterface.register("reads_its_name", sdpa_mask)
    model, ids = selfknow.load_model(backbone, new_head=True), tokens(15)
    expected = model.score(ids, response_mask=from_position(ids, 9))
    model.set_attn_implementation("reads_its_name")
    assert_close(model.score(ids, response_mask=from_position(ids, 9)), expected)
    assert names == {"reads_its_name"}


@families
def test_rows_that_share_a_prefix_give_what_each_gives_alone(backbone_of, family):
    model = selfknow.load_model(backbone_of(family), new_head=True)
    ids = torch.cat([torch.cat([tokens(50), tokens(12, seed)], dim=1) for seed in (1, 2, 3)])
    response = torch.cat([from_position(ids[:1], start) for start in (51, 55, 60)])
    seen = []
    hook = model.model.embed_tokens.register_forward_hook(lambda _, i, o: seen.append(i[0].numel()))
    together = model.score(ids, response_mask=response)
    hook.remove()
    assert sum(seen) == 50 + 3 * 12
    alone = [model.score(ids[i : i + 1], response_mask=response[i : i + 1]) for i in range(3)]
    assert_close(together, torch.cat(alone), atol=1e-4, rtol=0)


def test_logits_are_computed_in_chunks_for_the_response_alone(backbone, monkeypatch):
    model, ids = selfknow.load_model(backbone, new_head=True), tokens(200)
    whole = model.score(ids, response_mask=from_position(ids, 171))
    monkeypatch.setitem(selfknow.modeling.collect._LOGITS_PER_CHUNK, "cpu", 10 * tiny.VOCABULARY)
    sizes = []
    model.lm_head.register_forward_hook(lambda _, i, logits: sizes.append(len(logits)))
    assert_close(model.score(ids, response_mask=from_position(ids, 171)), whole)
    assert sizes == [10, 10, 10]


def test_a_long_text_allocates_nothing_quadratic(tmp_path):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor):
                self.size = max(self.size, result.untyped_storage().nbytes() // result.itemsize)
            return result

    folder = tiny.save_backbone(tmp_path, max_position_embeddings=4096, num_hidden_layers=2)
    model, ids = selfknow.load_model(folder, new_head=True), tokens(4000)
    with Largest() as largest:
        model.score(ids, response_mask=torch.ones_like(ids))
        model.signals(ids, response_mask=torch.ones_like(ids), grid=32)
    assert 0 < largest.size < 4000**2 / 2


def test_threads_share_a_model(backbone):
    model = selfknow.load_model(backbone, new_head=True)

    def score(seed):
        ids = tokens(20 + seed, seed)
        return model.score(ids, response_mask=from_position(ids, 10))

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(score, range(12))), [score(seed) for seed in range(12)])


def test_a_copy_in_training_mode_with_checkpointing_scores_the_same(backbone):
    model, ids = selfknow.load_model(backbone, new_head=True), tokens(15)
    twin = copy.deepcopy(model).train()
    twin.gradient_checkpointing_enable()
    scores = [m.score(ids, response_mask=from_position(ids, 9)) for m in (model, twin)]
    assert_close(*scores)


def test_negative_layers_count_from_the_end_and_absent_ones_are_refused(backbone):
    model, ids = selfknow.load_model(backbone), tokens(9)
    assert model.signals(ids, None, from_position(ids, 4), layers=[-1]).spec.hidden_layers == (5,)
    with pytest.raises(SelfKnowError, match="has 6 layers"):
        model.signals(ids, None, from_position(ids, 4), layers=[6])
