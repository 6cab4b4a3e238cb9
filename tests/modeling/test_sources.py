import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from selfknow.chat.prompts import TaskSettings
from selfknow.heads.signals import SOURCES, QuestionMarks
from selfknow.modeling.sources import Sources, locate_question, question_marks

ASKED = "Who built the mill?"
PASSAGE = "Why is it famous? The mill is old, and it stands by a river. " * 3
MARKS = QuestionMarks(
    opening=(1,), closing=(2,), line_ends=(3,), sentence_ends=(), question_ends=()
)


@pytest.mark.parametrize("make", [tiny.tokenizer, tiny.harmony_tokenizer])
@pytest.mark.parametrize(
    ("turns", "question"),
    [
        ([("user", ASKED)], ASKED),
        ([("system", PASSAGE), ("user", ASKED)], ASKED),
        ([("user", "Is it old?"), ("assistant", "Yes."), ("user", ASKED)], ASKED),
        ([("user", f"{PASSAGE}\n\n{ASKED}\nAnswer:")], ASKED),
        ([("user", f"{ASKED}\n\n{PASSAGE}")], ASKED),
        ([("user", f"{ASKED}\n\nA. Monks\nB. Romans")], ASKED),
        ([("user", "The mill was built by\n\nA. Monks\nB. Romans")], "The mill was built by"),
        ([("user", PASSAGE + ASKED)], ASKED),
        ([("user", f"{PASSAGE}\n\nwho built it\n")], "who built it"),
    ],
)
def test_the_question_is_found_wherever_the_passage_is(make, turns, question):
    tokenizer = make()
    messages = [{"role": role, "content": content} for role, content in turns]
    ids = tokenizer.encode(TaskSettings().render(tokenizer, messages), add_special_tokens=False)
    start, end = locate_question(ids, question_marks(tokenizer))
    assert tokenizer.decode(ids[start:end]).strip() == question


def test_a_question_mark_may_be_merged_with_a_quotation_mark():
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(['"?'])
    ids = tokenizer.encode(f'Who sang "Help"?\n{PASSAGE}')
    start, end = locate_question(ids, question_marks(tokenizer))
    assert tokenizer.decode(ids[start:end]) == 'Who sang "Help"?\n'


def test_a_token_is_the_questions_the_passages_or_new():
    near, far, asked = 9001, 9002, [7001, 7002, 7003]
    prompt = [1, *asked[:2], near, *[5] * 30, far, 3, *asked, 2]
    rows = Sources(prompt, MARKS).rows([*asked[:2], near, far, 9999, far], first=True)
    assert rows[0, :11].eq(0).all()
    assert rows[1:, :3].argmax(dim=1).tolist() == [0, 0, 1, 1, 2, 1]
    assert rows[1:, 3].tolist() == [0, 0, 0, 0, 0, 1]
    assert rows[1:, 5:7].expm1().round().tolist() == [
        [1, 1],
        [2, 2],
        [0, 3],
        [0, 1],
        [0, 0],
        [0, 1],
    ]
    beside, elsewhere = rows[3, 7:11], rows[4, 7:11]
    assert (beside[:2] > 0.6).all() and beside[2:].eq(0).all()
    torch.testing.assert_close(elsewhere, beside.roll(2))
    assert rows[0, 11] == pytest.approx(2 / 3, abs=0.03)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(0, 6) | st.integers(900, 903), min_size=1, max_size=120),
    st.lists(st.integers(0, 903), max_size=8),
)
def test_any_prompt_gives_finite_rows_whole_or_in_pieces(prompt, response):
    whole, sources = Sources(prompt, MARKS).rows(response, first=True), Sources(prompt, MARKS)
    pieces = [sources.rows([], first=True), *(sources.rows([t], first=False) for t in response)]
    assert whole.shape == (len(response) + 1, SOURCES) and whole.isfinite().all()
    assert torch.equal(whole, torch.cat(pieces))
