"""What the head adds to a decoding step inside vLLM, for Qwen3-8B's shape. It needs no vLLM.

The step is its matrix products and fused attention alone, so a real one is a little slower. One
layer is timed, and counted for all.
"""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.timing import median_seconds, print_table
from selfknow.engines.vllm.slots import Slots
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.sentences import SentenceHead
from selfknow.heads.signals import BackboneShape
from selfknow.kernels.logits import logit_stats
from selfknow.kernels.paged import PagedProblem, paged_row_stats

WIDTH, DEPTH, HEADS, KV_HEADS, DIM, INNER, VOCAB = 4096, 36, 32, 8, 128, 12_288, 151_936
PAGE = 16
MARKS = dict.fromkeys(("opening", "closing", "line_ends", "sentence_ends", "question_ends"), (1,))


@torch.no_grad()
def run(device, quick=False):
    batch, contexts = (2, [64]) if quick else (64, [128, 1024, 4096])
    shape = BackboneShape(WIDTH, DEPTH, HEADS, tuple(range(DEPTH)))
    head = CorrectnessHead.for_backbone(shape, question_marks=MARKS, familiarity_rank=128)
    head.set_sentences(SentenceHead(head.layout))
    head, rows = head.eval().to(device), []
    for context in contexts if device.type == "cuda" else contexts[:2]:
        with device:
            calls = backbone_calls(batch, context, device)
        calls["head"] = head_call(head, batch, context, device)
        seconds = median_seconds(calls, device)
        step = DEPTH * seconds["layer"] + seconds["logits"]
        added = {
            "Paged kernel": len(head.spec.attention_layers) * seconds["paged"],
            "Logit statistics": seconds["stats"],
            "Head": seconds["head"],
        }
        rows.append(
            {"Tokens": context, "A step": f"{1000 * step:.1f} ms", **shares_of(step, added)}
        )
    print_table(f"The head's share of a decoding step, at batch {batch}", rows)
    on_paper(head, 64, [128, 1024, 4096])


class Traffic(TorchDispatchMode):
    """Counts operations, and the bytes that they read and write, as if no cache held any."""

    operations = size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if not function.is_view:
            read, written = (
                [t.nbytes for t in tree_leaves(each) if torch.is_tensor(t)]
                for each in (args, result)
            )
            if function is torch.ops.aten.index.Tensor:  # these two touch only the chosen rows
                read = written
            elif function is torch.ops.aten.index_put_.default:
                read = written = read[-1:]
            self.operations, self.size = self.operations + 1, self.size + sum(read) + sum(written)
        return result


def on_paper(head, batch, contexts):
    """In bfloat16, where a step's time goes to reading its weights and its cache."""
    meta, keys, rows = torch.device("meta"), batch * KV_HEADS * DIM * 2, []
    layer = ((HEADS + 2 * KV_HEADS) * DIM + WIDTH + 3 * INNER) * WIDTH
    for context in contexts:
        call = head_call(head.to(meta), batch, context, meta)
        with Traffic() as traffic:
            call()
        step = 2 * (DEPTH * layer + VOCAB * WIDTH) + DEPTH * 2 * keys * context
        added = {"Paged kernel": len(head.spec.attention_layers) * keys * context}
        added |= {"Logit statistics": 3 * 2 * batch * VOCAB, "Head": traffic.size}
        row = {"Tokens": context, "A step": f"{step / 1e9:.1f} GB", **shares_of(step, added)}
        rows.append(row | {"The head's operations": traffic.operations})
    print_table(f"The same by bytes, on paper, at batch {batch}", rows)


def shares_of(step, added):
    return {name: f"{n / step:.1%}" for name, n in (added | {"All": sum(added.values())}).items()}


def backbone_calls(batch, context, device):
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32

    def random(*shape):
        return torch.randn(shape, dtype=dtype)

    sizes = [((HEADS + 2 * KV_HEADS) * DIM, WIDTH), (WIDTH, WIDTH), (2 * INNER, WIDTH)]
    products = [(random(batch, b), random(a, b)) for a, b in [*sizes, (WIDTH, INNER)]]
    grouped, k = (
        random(batch, KV_HEADS, HEADS // KV_HEADS, DIM),
        random(batch, KV_HEADS, context, DIM),
    )
    v, output = torch.randn_like(k), random(VOCAB, WIDTH)

    def layer():
        F.scaled_dot_product_attention(grouped, k, v)
        for x, weight in products:
            F.linear(x, weight)

    pages = torch.randperm(batch * context // PAGE).view(batch, -1).int()
    keys = random(pages.numel(), KV_HEADS, PAGE, 2 * DIM)[..., :DIM]
    lengths, logits = torch.full((batch,), context).int(), random(batch, VOCAB)
    problem = PagedProblem(grouped.flatten(1, 2), keys, pages, lengths, lengths // 2, DIM**-0.5)
    tokens = logits.argmax(dim=1)
    return {
        "layer": layer,
        "logits": partial(F.linear, products[0][0], output),
        "paged": partial(paged_row_stats, problem),
        "stats": lambda: logit_stats(logits.clone(), tokens),
    }


def head_call(head, batch, context, device):
    """Its time includes launching its operations, which vLLM overlaps with the GPU's work."""
    spec, prompt = head.spec, torch.randint(2, VOCAB, (context // 2,)).tolist()
    slots = Slots(spec, head, batch, VOCAB, context, device)
    places = np.array([slots.admit(str(i), prompt) for i in range(batch)])
    with device:
        hidden = torch.randn(batch, len(spec.hidden_layers), WIDTH)
        attention = torch.rand(batch, len(spec.attention_layers), HEADS, 5)
        lengths, tokens = torch.full((2, batch), len(prompt))
        return partial(slots.step, places, lengths, hidden, attention, torch.rand(batch, 3), tokens)
