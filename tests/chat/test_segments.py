import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfknow.chat.segments import sentence_spans


@pytest.mark.parametrize(
    "units",
    [
        ["Dr. Smith met J. K. Rowling in the U.S. Senate.", " ", "She paid $3.50, e.g. for tea."],
        ["The answer is B. Iron."],
        ['He said "Stop."', " ", "Did she?", "  ", "No!"],
        ["It is No. 5 on the list.", " ", "It opened in 1999.", " ", "20 came."],
        ["the cat sat.", " ", "the dog ate 2 oz. of it"],
        ["It is 5 m long. (Passage 2)", "\n", "It is red.[1]", " ", "It is old."],
        [
            "Steps:",
            "\n",
            "1. Boil it",
            "\r\n",
            "2. Cool it.",
            " ",
            "Then eat.",
            "\n    ",
            "- Or not",
        ],
        ["Step 1. Add 2.", "\n\n---\n", "Step 2: Halve it."],
        ["Run it:", "\n", "```python\nx = 1. A\n\nprint('Hi. There')\n```", "\n", "Done."],
        ["Type `a. B` there.", "\n", "def f():\n    return 1. Or"],
        ["So:", "\n", "\\[\nx = 1.\nY\n\\]", "\n", "$$a$$", "\n", "Good."],
        ["東京は首都です。", "", "「本当？」", "", "はい🙂"],
        ["\\[\nx = 1\n\\].", "\n", "Then red.", " ", "Then blue."],
        ["1. Use this: ```py\nx = 1. A\n```", "\n", "Then red.", " ", "Then blue."],
        ["1. Paris", "\n\n    ", "It is red.", " ", "It is blue."],
        ["Don`t go.", " ", "It is red."],
        ["Она пришла.", " ", "Él también."],
    ],
)
def test_units(units):
    text = "".join(units)
    assert [text[a:b] for a, b in sentence_spans(text)] == units[::2]


PIECES = ["A", "word", "Dr", "1", ".", "!", " ", "\n", "    ", "`", "```", "$$", "- ", '"', "。"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "[", "]", "(", ")"]), max_size=25).map("".join))
def test_all_but_the_last_unit_are_final_and_nothing_is_lost(text):
    spans = sentence_spans(text)
    kept = "".join(text[a:b] for a, b in spans)
    assert list(filter(str.isalnum, kept)) == list(filter(str.isalnum, text))
    for cut in range(len(text)):
        ended = sentence_spans(text[:cut])[:-1]
        assert ended == spans[: len(ended)]
