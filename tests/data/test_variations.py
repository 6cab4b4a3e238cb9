from selfknow.chat.conversation import Conversation
from selfknow.data.records import question_mark
from selfknow.data.variations import vary
from selfknow.engines.resumable import with_samples

QUESTIONS = [{"id": i, "question": f"Who won Race {i}?", "answers": ["Ann"]} for i in range(400)]
WITH_PASSAGES = [{**row, "context": f"Report {row['id'] % 80} ends."} for row in QUESTIONS]


def shown(record):
    return Conversation.of(record).turns()


def test_a_share_of_the_questions_become_conversations_that_still_ask_them():
    assert vary(QUESTIONS, 0) == QUESTIONS
    varied = vary(QUESTIONS, 0.3)
    chats = [row for row in varied if "messages" in row]
    assert 90 < len(chats) < 150 and not any("messages" in row for row in QUESTIONS)
    for row in chats:
        assert not Conversation.of(row).is_bare and row["answers"] == ["Ann"]
        assert f"race {row['id']}" in shown(row)[-1]["content"].lower()
    roles = {tuple(message["role"][0] for message in row["messages"]) for row in chats}
    assert roles == {tuple("su"), tuple("suau"), tuple("uau")}


def test_a_shape_depends_on_the_seed_and_not_on_the_order_of_the_rows():
    varied = vary(WITH_PASSAGES, 0.5)
    assert vary(WITH_PASSAGES[::-1], 0.5)[::-1] == varied != vary(WITH_PASSAGES, 0.5, seed=1)


def test_a_passage_is_shown_once_in_either_turn_and_is_sometimes_the_wrong_one():
    places, wrong = set(), 0
    for row, given in zip(vary(WITH_PASSAGES, 1), WITH_PASSAGES, strict=True):
        [turn] = [turn for turn in shown(row) if "Report" in turn["content"]]
        assert turn["content"].count("Report") == 1
        places.add((turn["role"], "context" in row))
        wrong += given["context"] not in turn["content"]
    assert places == {("user", True), ("user", False), ("system", False)}
    assert 50 < wrong < 110


def test_a_varied_question_is_still_recognised_as_one_that_was_trained_on():
    marks = list(map(question_mark, WITH_PASSAGES))
    assert list(map(question_mark, vary(WITH_PASSAGES, 1))) == marks


def test_an_unanswerable_question_keeps_its_passage():
    rows = [{**row, "answerable": False} for row in WITH_PASSAGES]
    for row, given in zip(vary(rows, 1), rows, strict=True):
        assert any(given["context"] in turn["content"] for turn in shown(row))


def test_a_conversation_keeps_one_sample_and_a_plain_question_all():
    varied = vary(with_samples(QUESTIONS, 3), 0.5, samples=3)
    for given in QUESTIONS:
        rows = [row for row in varied if row["id"] == given["id"]]
        assert len(rows) == (1 if "messages" in rows[0] else 3)
    assert {row["sample"] for row in varied if "messages" in row} == {0, 1, 2}


def test_rows_that_are_already_put_or_answered_stay():
    asked = [{"role": "user", "content": "Who?"}]
    extras = {"messages": asked}, {"prompt": "Who?"}, {"response": "Ann"}, {"response": ""}
    rows = [row | extra for row in WITH_PASSAGES for extra in extras]
    assert vary(rows, 1) == rows
