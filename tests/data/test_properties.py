"""Seeded properties of the output parsers and the graders."""

from fractions import Fraction
from string import ascii_uppercase

from hypothesis import given, settings
from hypothesis import strategies as st

from selfknow import Sentence
from selfknow.chat.judgments import before_response, before_verdict, read_judgment
from selfknow.chat.percentages import read_confidence
from selfknow.chat.replies import final_text
from selfknow.chat.sentences import Tagged, write_sentences
from selfknow.labels.rules import answer_key, grade_response

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
claims = st.from_regex(r"[aé東7]([ab 東.,\n]{0,8}[b.])?", fullmatch=True)
TAGS = [f"<{end}{name}>" for end in ("", "/") for name in ("sentence", "confidence", "answer")]
TAGS += ["<response>", "</response>", "<think>", "</think>"]
soup = st.lists(st.sampled_from([*TAGS, "yes", "no", "0.5", "7", "-1", "nan", " ", "%", "<"]))
names = st.from_regex(r"[BKMZ][aeiou][lmrv]{2}[aeo][dgk][iu]x", fullmatch=True)


@quick
@given(
    st.lists(st.builds(Sentence, claims, st.integers(0, 100).map(lambda n: n / 100)), min_size=1)
)
def test_tagged_sentences_round_trip(sentences):
    text = write_sentences(sentences)
    assert (Tagged.read(text).sentences, Tagged.read(text).well_formed) == (sentences, True)
    assert final_text(text) == " ".join(sentence.text for sentence in sentences)
    assert not Tagged.read(text[:-1]).well_formed


@quick
@given(claims, st.booleans(), claims, st.sampled_from(["", "<think>\n"]))
def test_a_judgment_round_trips(thought, verdict, said, prompt):
    text = f"{before_verdict(thought, prompt)}{before_response(verdict)}{said}</response>"
    assert read_judgment(text, prompt) == (thought, verdict, said, said)
    assert final_text(text, prompt) == (said if verdict else "")


@quick
@given(soup.map("".join))
def test_any_mix_of_tags_gives_probabilities_or_none(text):
    stated = [sentence.confidence for sentence in Tagged.read(text).sentences]
    assert all(p is None or 0 <= p <= 1 for p in [*stated, read_confidence(text)])
    assert read_judgment(text).verdict is None or "</answer>" in text


@quick
@given(st.integers(0, 100), st.sampled_from(["Confidence: {}", "{}%", "About {} out of 100."]))
def test_a_stated_percentage_is_read(percent, wording):
    assert read_confidence(wording.format(percent)) == percent / 100


@quick
@given(st.lists(names, min_size=2, max_size=2, unique_by=lambda name: name[0]))
def test_a_name_is_right_however_it_is_dressed_and_another_is_not(pair):
    gold, other = pair
    for wording in ("{}", "The answer is {}.", "**{}**", "<think>No idea.</think>It was {}!"):
        for said, right in ((gold, True), (gold.upper(), True), (other, False)):
            row = {"question": "Who won?", "answers": [gold], "response": wording.format(said)}
            assert grade_response(row) is right
        assert answer_key(wording.format(gold), "trivia") == answer_key(gold, "trivia")


@quick
@given(st.integers(-(10**7), 10**7), st.sampled_from([1, 2, 4, 5]))
def test_a_number_is_right_in_any_notation_and_its_neighbour_is_not(top, bottom):
    gold = Fraction(top, bottom)
    for value, right in ((gold, True), (gold + 1, False)):
        fraction = rf"\frac{{{value.numerator}}}{{{value.denominator}}}"
        for said in (
            rf"\boxed{{{fraction}}}",
            f"The answer is {float(value):,.2f}.",
            f"#### {value}",
        ):
            row = {"question": "How many?", "answers": [str(gold)], "response": said}
            assert grade_response(row, "math") is right


@quick
@given(st.lists(names, min_size=2, max_size=26, unique=True), st.data())
def test_an_option_is_right_by_letter_or_text_exactly_if_it_is_gold(choices, data):
    gold, picked = (data.draw(st.integers(0, len(choices) - 1)) for _ in range(2))
    letter = ascii_uppercase[picked]
    row = {"question": "Which?", "choices": choices, "answers": [ascii_uppercase[gold]]}
    for said in (letter, f"The answer is ({letter}).", choices[picked]):
        assert grade_response(row | {"response": said}) is (picked == gold)
