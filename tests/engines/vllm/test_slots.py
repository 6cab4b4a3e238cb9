"""The head's step inside vLLM, on made-up signals. It needs no vLLM."""

from random import Random

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from selfknow.engines.engine import Reading
from selfknow.engines.vllm import source_slots
from selfknow.engines.vllm.slots import SPARE, Slots
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.sentences import SentenceHead
from selfknow.heads.signals import BackboneShape, Signals
from selfknow.kernels.paged import PagedProblem, paged_row_stats
from selfknow.modeling.collect import token_confidence
from selfknow.modeling.sources import Sources

WORDS = [*range(3, 9), *range(700, 9000, 700)]
MARKS = {"opening": [1], "closing": [2], "line_ends": [3], "sentence_ends": [4]}
MARKS |= {"question_ends": [5], "punctuation": [3, 4, 5]}
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def make_slots(count, device=DEVICE):
    torch.manual_seed(0)
    small = {"parameters": 9000, "question_marks": MARKS, "familiarity_rank": 2}
    small["prefix_mix"] = [0.0, 0.7, 0.2, -0.5]
    head = CorrectnessHead.for_backbone(BackboneShape(8, 8, 2, tuple(range(8))), **small)
    head.set_sentences(SentenceHead(head.layout))
    for buffer in head.familiarity.buffers():
        buffer.normal_()
    head = head.eval().requires_grad_(False).to(device)
    return head, Slots(head.spec, head, count, 9000, 512, device)


def made_up(head, rows, device=DEVICE):
    """Hidden states, row statistics, logit statistics and tokens."""
    hidden = torch.randn(rows, len(head.spec.hidden_layers), 8)
    attention, stats = torch.rand(rows, len(head.spec.attention_layers), 2, 5), torch.rand(rows, 3)
    tokens = torch.tensor(WORDS)[torch.randint(len(WORDS), (rows,))]
    return [t.to(device) for t in (hidden, attention, stats * torch.tensor([-1, 1, -1]), tokens)]


class Asked:
    def __init__(self, head, draw):
        self.prompt = [1, *draw.choices(WORDS, k=draw.choice([1, 20, 127, 300])), 2]
        self.passes, self.readings = made_up(head, draw.randint(1, 12)), []

    def check(self, head):
        hidden, attention, stats, tokens = (t[None] for t in self.passes)
        rows = tokens.new_tensor([tokens.shape[1]])
        signals = Signals(head.spec, rows, rows, hidden, attention, token_confidence(stats))
        sources = Sources(self.prompt, head.spec.sources).rows(tokens[0, :-1].tolist(), True)
        signals.token_sources = sources[None].to(DEVICE)
        found = Reading.of_columns(torch.stack(self.readings))
        assert found.logit == pytest.approx(head(signals).item(), abs=1e-4)
        going_on = head.read_both(head.state_after(signals))[0, 1].item()
        assert found.prefix_logit == pytest.approx(going_on, abs=1e-4)
        assert found.unfamiliarity == pytest.approx(head.unfamiliarity(signals).item(), rel=1e-4)
        expected = head.sentences.encode(signals, rows * 0)[0]
        torch.testing.assert_close(found.encoded, expected, atol=1e-4, rtol=1e-4)


def test_a_thousand_steps_of_coming_and_going_give_the_heads_own_scores_and_leak_nothing():
    (head, slots), draw, live, checked = make_slots(6), Random(0), {}, 0
    for step in range(1000):
        if len(live) < 6:
            live[str(step)] = Asked(head, draw)
        names = draw.sample(list(live), draw.randint(1, len(live)))  # the rest are preempted
        lengths, passes = [], []
        behind = [draw.choice([0, 0, 0, 1, 2]) for _ in names]  # a chunk that is no new row
        for name, gap in zip(names, behind, strict=True):
            asked, row = live[name], len(live[name].readings)
            lengths.append(len(asked.prompt) + row - gap)
            own = [t[row] for t in asked.passes]
            passes.append(
                [own[0] * torch.nan, *(t[0] for t in made_up(head, 1)[1:])] if gap else own
            )
        places = np.array([slots.admit(name, live[name].prompt) for name in names])
        inputs = map(torch.stack, zip(*passes, strict=True))
        _, readings = slots.step(places, torch.tensor(lengths, device=DEVICE), *inputs)
        for name, gap, reading in zip(names, behind, readings, strict=True):
            assert reading.isnan().all() == bool(gap)
            live[name].readings += [] if gap else [reading]
            if finished := len(live[name].readings) == len(live[name].passes[0]):
                live[name].check(head)
                checked += 1
            if finished or draw.random() < 0.02:
                slots.release(name)
                del live[name]
    for name in live:
        slots.release(name)
    assert checked > 200 and not slots.held and not slots.sources.pages_held
    assert {slots.admit(str(i), [1, 7, 2]) for i in range(7)} == {SPARE, *range(1, 7)}


def test_a_request_that_fails_or_finds_no_room_harms_no_other(monkeypatch):
    monkeypatch.setattr(source_slots, "_MOST_PAGES", 6)
    head, slots = make_slots(3)
    good = Asked(head, Random(2))
    good.prompt, long = [1, 700, 5, 2], [1, *[7] * 400, 2]
    prompts = {"good": good.prompt, "overflowing": good.prompt, "long": long}
    places = np.array([slots.admit(*each) for each in prompts.items()])
    assert places[2] == SPARE
    for row, own in enumerate(zip(*good.passes, strict=True)):
        hidden, *others = (torch.stack([t] * 3) for t in own)
        hidden[1] = torch.inf
        lengths = torch.tensor([len(prompt) + row for prompt in prompts.values()], device=DEVICE)
        _, readings = slots.step(places, lengths, hidden, *others)
        good.readings.append(readings[0])
        assert readings[1:, 0].isnan().all()
    good.check(head)


class Counting(TorchFunctionMode):
    calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.calls += 1
        return function(*args, **kwargs or {})


def test_a_step_takes_as_many_operations_for_64_requests_as_for_one_and_reads_no_value():
    """A tensor on the meta device has no values, so whatever would wait for a GPU fails there."""
    meta, counts = torch.device("meta"), []
    head, slots = make_slots(64, meta)
    for batch in (1, 64):
        places = np.array([slots.admit(str(i), [1, *WORDS * (i % 20), 7, 2]) for i in range(batch)])
        with meta:
            lengths, pages = torch.ones(batch).int(), torch.ones(batch, 3).int()
            q, keys = torch.ones(batch, 2, 16), torch.ones(4, 1, 16, 16)
        inputs = made_up(head, batch, meta)
        with Counting() as counting:
            paged_row_stats(PagedProblem(q, keys, pages, lengths, lengths, 0.25))
            slots.step(places, lengths, *inputs)
        counts.append(counting.calls)
    assert counts[0] == counts[1] > 100
