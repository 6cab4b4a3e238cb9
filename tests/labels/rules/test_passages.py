import pytest

from selfknow.data.records import question_text
from selfknow.labels.rules import grade_response
from selfknow.labels.rules.questions import echoes_question

PASSAGE = (
    "Acme makes routers. It has plants in Paris, Lyon and Berlin. Acme's head office is in Lyon. "
    "Ann Roy and Bo Lind founded it in 1990. The X2 costs 24 euros, and the X3 costs 30 euros."
)
WHERE = "Where is Acme's head office?"


def chat(*turns):
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


def templated(text):
    return f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"


LAYOUTS = {
    "context": lambda p, q: {"question": q, "context": p},
    "contexts": lambda p, q: {"question": q, "context": p.replace(". ", ".|").split("|")},
    "labelled": lambda p, q: {"question": f"Context: {p}\nQuestion: {q}\nAnswer:"},
    "labelled in a line": lambda p, q: {"question": f"question: {q} context: {p}"},
    "headings": lambda p, q: {"question": f"### Passage\n{p}\n\n### Question\n{q}"},
    "tags": lambda p, q: {"question": f"<document>{p}</document>\n{q}"},
    "before": lambda p, q: {"question": f"{p} {q}"},
    "after": lambda p, q: {"question": f"{q}\n\n{p}"},
    "instructed": lambda p, q: {"question": f"Read the text.\n\n{p}\n\n{q} Be brief."},
    "no question mark": lambda p, q: {"question": f"{p}\n{q.lower().rstrip('?')}"},
    "user turn": lambda p, q: chat(("user", f"{p}\n\n{q}")),
    "earlier turn": lambda p, q: chat(("user", p), ("assistant", "Noted."), ("user", q)),
    "system turn": lambda p, q: chat(("system", f"Be brief. {p}"), ("user", q)),
    "prompt": lambda p, q: {"prompt": templated(f"{p}\n\n{q}")},
    "prompt and question": lambda p, q: {"question": q, "prompt": templated(f"{p}\n\n{q}")},
}
# Question, gold, right responses, wrong responses.
KINDS = [
    (
        WHERE,
        "Lyon",
        [
            *["Lyon", "Acme's head office is in Lyon.", "It is in Lyon, France."],
            *["It is in Lyon, not Paris.", "It is in Lyon, and it has a plant in Paris."],
            f"Lyon. The passage says: {PASSAGE}",
        ],
        [
            *["Paris", WHERE, PASSAGE, f"The passage says: {PASSAGE}", PASSAGE.lower()],
            *["Lyon or Paris", "Paris and Lyon", "It has plants in Paris, Lyon and Berlin."],
            *["The head office could be in Paris, in Berlin or in Lyon.", "- Paris\n- Lyon"],
            "The passage does not say whether it is in Lyon.",
            "I don't know. The passage only mentions Lyon.",
        ],
    ),
    (
        "How much does the X2 cost?",
        "24 euros",
        ["The X2 costs 24 euros.", "The X2 costs 24 euros, and the X3 costs 30 euros."],
        ["30 euros", "It costs 24 euros or 30 euros.", "30 or 24 euros"],
    ),
    ("Who is one of Acme's founders?", "Ann Roy", ["Ann Roy and Bo Lind founded it."], ["Bo Lind"]),
    ("Which is dearer, X2 or X3?", "X3", ["The X3."], ["The X2.", "The X2 is dearer than the X3."]),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_passage_anywhere(layout):
    for question, gold, right, wrong in KINDS:
        record = LAYOUTS[layout](PASSAGE, question) | {"answers": [gold]}
        assert [r for r in right + wrong if grade_response(record | {"response": r})] == right


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_sentence_may_be_quoted_whole_and_is_no_echo(layout):
    sentence = "Acme's head office is in Lyon."
    record = LAYOUTS[layout](sentence, WHERE) | {"answers": ["Lyon"], "response": sentence}
    assert grade_response(record) is True
    assert not echoes_question(question_text(record), "Lyon")
    assert echoes_question(question_text(record), "Acme's head office")


def test_a_quiz_questions_clues_are_no_passage():
    question = "Mars and Venus are planets. Which is larger?"
    record = {"question": question, "answers": ["Venus"]}
    assert grade_response(record | {"response": "Venus is larger than Mars."}) is True
    assert grade_response(record | {"response": "Mars is larger than Venus."}) is False
    aliases = ["Dropsy", "Oedema", "Swelling", "Hydropsy", "Fluid", "Puffiness", "Anasarca"]
    record = {"question": "Oedema is a medical term. What does it mean?", "answers": aliases}
    assert grade_response(record | {"response": "Oedema is a rash."}) is False


def test_a_date_in_the_passage_may_be_spelled_otherwise():
    record = {"question": "It sailed on 20 July 1969. When did it sail?", "answers": ["1969-07-20"]}
    assert grade_response(record | {"response": "It sailed on July 20, 1969."}) is True


@pytest.mark.parametrize("end", ["vitamin D.", "D.[citation needed]", "D (see below):", "D.  "])
def test_a_passage_may_end_oddly(end):
    record = {"question": f"Skin makes vitamin D, or {end} What does skin make?", "answers": ["D"]}
    assert grade_response(record | {"response": "Skin makes vitamin D."}) is True


def test_a_hedge_that_is_quoted_is_no_musing():
    sentence = "Packets go in order, but may be sent by a schedule"
    record = {"question": "How do packets go?", "answers": ["in order"], "response": sentence}
    assert grade_response(record | {"finish_reason": "length", "context": sentence}) is True


def test_a_prompts_instructions_and_examples_are_no_passage():
    prompt = "<|im_start|>system\nToday is Monday.<|im_end|>\n" + templated("Who sang?")
    prompt += "The answer is Ann.<|im_end|>\n" + templated("Who won?")
    record = {"question": "Who won?", "answers": ["Ann"], "response": "Ann and Bo won it."}
    assert grade_response(record | {"prompt": prompt}) is grade_response(record) is True
