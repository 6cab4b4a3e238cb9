"""Unfamiliar input, from fitting to the decision."""

import json
from random import Random

import pytest
import tiny
import torch

import selfknow
from selfknow import SelfKnowError
from selfknow.train import familiarity

KNOWN, CHAT = "What colour is box number 0123?", "hello hello, thank you"


def chats(count):
    draw, words = Random(0), ["hello", "thanks", "hi there", "good day", "thank you"]
    return [{"question": " ".join(draw.choices(words, k=4))} for _ in range(count)]


@pytest.fixture(scope="module")
def wary(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wary")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(familiarity, "LEAST_QUESTIONS", 100)
        return selfknow.fit(
            model=backbone,
            data=tiny.graded_records(300),
            unfamiliar=[
                tiny.write_jsonl(folder / "sums.jsonl", [{"question": f"{n}+1"} for n in range(9)]),
                tiny.write_jsonl(folder / "chat.jsonl", chats(30)),
            ],
            out=folder / "head",
            max_new_tokens=8,
            epochs=0.1,
        )


def certified(checkpoint, out, questions):
    data = [{"question": text, "response": "Red.", "correct": True} for text in questions]
    selfknow.calibrate(model=checkpoint, data=data, max_error=0.5, average=True, out=out)
    return selfknow.load(out)


def test_the_distance_and_the_detector_each_flag_what_the_other_cannot():
    torch.manual_seed(0)
    mixing = torch.randn(32, 32) * 0.85 ** torch.arange(32)[:, None]
    known, held_out, fresh, chat = (torch.randn(n, 32) @ mixing for n in (2000, 500, 500, 200))
    chat, far = chat * 0.5 + 5 * mixing[0], torch.randn(100, 32) * 2
    plain = familiarity.fit_familiarity(known, held_out, [])
    told = familiarity.fit_familiarity(known, held_out, [chat[:100]])
    for fit in (plain, told):
        assert (fit(fresh) > 1).float().mean() < 0.02 and (fit(far) > 1).all()
    assert (
        (plain(chat[100:]) > 1).float().mean() < 0.2 < 0.9 < (told(chat[100:]) > 1).float().mean()
    )


def test_kinds_on_opposite_sides_of_the_familiar_are_both_flagged():
    torch.manual_seed(0)
    known, held_out, fresh, left, right = (torch.randn(n, 32) for n in (2000, 500, 500, 200, 200))
    left, right = left / 2 - 4 * torch.eye(32)[0], right / 2 + 4 * torch.eye(32)[0]
    fit = familiarity.fit_familiarity(known, held_out, [left[:100], right[:100]])
    assert (fit.distance(left) < 1).all() and (fit(fresh) > 1).float().mean() < 0.03
    assert (fit(left[100:]) > 1).float().mean() > 0.9 < (fit(right[100:]) > 1).float().mean()


def test_a_new_system_prompt_is_familiar_if_training_had_several():
    torch.manual_seed(0)
    shifts, seen = 1.2 * torch.randn(40, 128), torch.arange(2000) % 20
    known, held_out, fresh = (torch.randn(2000, 128) + shifts[seen + k] for k in (0, 0, 20))
    blind = familiarity.fit_familiarity(known, held_out, [])
    fit = familiarity.fit_familiarity(known, held_out, [], [f"Be {i}." for i in seen])
    assert (fit(fresh) > 1).float().mean() < 0.02 < 0.3 < (blind(fresh) > 1).float().mean()
    assert (fit(5 * torch.randn(100, 128)) > 1).all()


def test_unfamiliar_input_has_a_caveat_and_is_never_answered(wary):
    sk = selfknow.load(wary)
    assert len(sk.model.correctness_head.familiarity.detectors) == 2
    known, chat = sk.ask([KNOWN, CHAT], threshold=0)
    assert known.decision == "answer" and "unlike" not in known.caveat
    assert (chat.decision, chat.certified) == ("abstain", False) and "unlike" in chat.caveat
    assert list(sk.stream(CHAT, threshold=0))[-1].answer.decision == "abstain"
    assert list(sk.stream(KNOWN, threshold=0))[-1].answer.decision == "answer"
    undecided = sk.ask(CHAT)
    assert undecided.decision is None and "unlike" in undecided.caveat


def test_records_and_evaluation_say_what_is_unfamiliar(wary, checkpoint, tmp_path):
    rows = [
        {"question": text, "response": "Red.", "correct": text == KNOWN} for text in (KNOWN, CHAT)
    ]
    scored = selfknow.score(model=wary, data=rows)
    assert scored[0]["unfamiliarity"] < 1 < scored[1]["unfamiliarity"]
    own = [rows[0] | {"unfamiliarity": "high"}]  # a user's column, under a head that cannot tell
    assert selfknow.score(model=checkpoint, data=own)[0]["unfamiliarity"] == "high"

    certified(
        wary, tmp_path / "sure", [f"What colour is box number 0{i}?" for i in range(300, 360)]
    )
    decisions = selfknow.evaluate(model=tmp_path / "sure", data=rows)["decisions"]
    assert (decisions["unfamiliar"], decisions["answered"]) == (1, 1)
    assert decisions["uncertified"]["answered"] == 0


def test_what_a_threshold_is_certified_on_becomes_familiar(wary, tmp_path):
    questions = sorted({row["question"] for row in chats(80)})
    sk = certified(wary, tmp_path / "chatty", questions)
    stored = json.loads((tmp_path / "chatty" / "config.json").read_text())["selfknow"][
        "certificate"
    ]
    answers = sk.ask(questions)
    assert stored["familiar_up_to"] > 1
    assert 0.9 * len(questions) < sum(a.certified for a in answers) <= stored["answered"]
    assert stored["answered"] < len(questions)


def test_a_bad_file_of_unfamiliar_inputs_is_named(backbone, tmp_path):
    with pytest.raises(SelfKnowError, match=r"--unfamiliar: .*gone.jsonl"):
        selfknow.fit(
            model=backbone,
            data=tiny.graded_records(),
            unfamiliar=tmp_path / "gone.jsonl",
            out=tmp_path / "head",
        )
