"""Numbers, times and units are compared by value, in math and in trivia."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfknow.labels.rules import answer_key, grade_response

quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)
RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

# Question, gold, right responses, wrong responses. Each list is split at "|".
BOTH = [
    (
        "How many?",
        "7.3e21",
        r"7.3E+21|It is 7.3 x 10^21 grains.|7.3×10²¹|73e20|7.3*10**21|\boxed{0.73 \cdot 10^{22}}"
        r"|The answer is 7,300,000,000,000,000,000,000.|It is $7.30 \times 10^{21}$.",
        r"7.3|21|7.3e20|7.3 x 10^-21|7.4×10²¹|7300000000000000000001|\boxed{7.3e}",
    ),
    (
        "What charge?",
        r"3.2 \times 10^{-19}",
        r"3.2e-19|It is 3.2 × 10⁻¹⁹ C.|0.00000000000000000032|\boxed{32\times10^{-20}\,\mathrm{C}}"
        "|3.2 x 10^(-19)|3.2 × 10^–19",
        r"0|3.2|8e-19|3.2e-18|-3.2e-19|\boxed{3.2 \times 10^{19}}",
    ),
    ("How many?", "1e-300", "10^{-300}|1.0E-300", "2e-300|0|1e-301"),
    ("How many?", "1e1000", r"\boxed{10^{1000}}", "2e1000|1e999"),
    ("How many?", "1000000", "10^6|1e6|1 000 000|one million|10⁶", "106|10|6|1000001"),
    ("How many?", "10", "10.0|1e1", "3 x 10^8|10^3"),
    ("How much?", "2500000000000", "2.5 trillion|2.5e12", "2.5 billion"),
    ("How much?", "0.5", r"1/2|It is ½.|\boxed{\frac{1}{2}}|5e-1", "1/3|5|1½"),
    ("How much?", "1 1/2", "1.5|1½|3/2", "5.5|0.5"),
    ("How much?", "3/2", "1 1/2|one and a half", "1/2|one half"),
    ("How much?", "1/3", "one third|The answer is one-third.", "two thirds|one"),
    ("How much?", "5000000", "It is $5M.|It is 5 Million.|50 lakh", "It is $5k.|5"),
    ("How many?", "5", "Five.", "It is $5k.|It is $5M.|It is $5bn.|It is 5 Million.|5 millions"),
    ("How many?", "2", "Two.", "two thirds|two and a half|It is 2 and a half."),
    ("How heavy?", "5 g", "5 grams|It weighs 5g.", "5 kg"),
    ("How fast?", "60 mph", "It is 60 miles per hour.|60 mph", "60 km per hour"),
    ("How cold?", "-5", "It is –5.|It is —5.|It is −5.|It is ‑5.|It is －5.", "5|It is cold—5."),
    ("How cold?", "5", "The result—5.", "The result is –5|The result is —5"),
    (
        "When does it end?",
        "10:30",
        r"It ends at 10:30.|10:30 a.m.|\boxed{10:30\text{ AM}}|10:30:00|\boxed{10{:}30}",
        r"1:3|\boxed{5:15}|10:31|It ends at 11:30.|30|10|\boxed{\frac{1}{3}}|10:30 or 11:30",
    ),
    (
        "At what time?",
        r"\text{4:30 p.m.}",
        r"\boxed{4:30 \text{ p.m.}}|16:30|It leaves at 4:30pm.|4:30|04:30 PM",
        "4:30 a.m.|5:30 p.m.|It leaves at 4 p.m.",
    ),
    ("At what time?", "12:00 PM", "At noon.|12 pm", "At midnight.|12:00 AM"),
    ("At what time?", "09:15:00", "9:15|9.15 am", "21:15|9:15:30"),
]
MATH = [
    ("What is the ratio?", "2:30", r"\boxed{1:15}|The ratio is 2:30.", r"\boxed{3:30}"),
    ("What is the ratio?", "3:4", "The ratio is 3:4.|6:8", "The ratio is 4:3.|4"),
    ("At what hour?", "8", "At 8:00.|She leaves at 8 pm.", "At 8:30.|At 7:08."),
    ("How much?", r"\frac{1}{300000}", "3.33333e-6", "0.000003|3.4e-6"),
    ("How much?", "0.3", "0.30000000000000004", "0.3000001"),
    (
        "How much?",
        r"\frac{\pi}{10^{20}}",
        r"\boxed{3.14159e-20}",
        r"\boxed{\frac{2\pi}{10^{20}}}|0",
    ),
    ("How much?", r"\pi \cdot 10^{20}", r"\boxed{3.14159e20}", r"\boxed{3.14259e20}"),
    ("Which pair?", "(1e-9, 2)", r"\boxed{(10^{-9}, 2)}", r"\boxed{(3 \times 10^{-9}, 2)}"),
    ("Find y.", "3.2e-19 x", r"\boxed{3.2 \times 10^{-19} x}", r"\boxed{8 \times 10^{-19} x}"),
    ("Find x.", "3.2e-19", r"\boxed{x = 3.2 \times 10^{-19}}", r"\boxed{x = 8 \times 10^{-19}}"),
    (
        "Differentiate 3t.",
        "3",
        "The derivative is 3.",
        r"\boxed{3t}|\boxed{3 t}|It is 3t.|\boxed{3n}|It is 3x here.|3ab",
    ),
    ("Integrate 3 over t.", "3t", r"It is 3t.|\boxed{t \cdot 3}", r"\boxed{3}|It is 3."),
    ("Simplify 5m - 2m.", "3", "", r"\boxed{3 m}|\boxed{3m}"),
    (
        "How many metres?",
        "3",
        r"\boxed{3m}|\boxed{3 m}|\boxed{3\,\mathrm{m}}|It is 3m long.|\boxed{3 meters}|3 m/s"
        r"|\boxed{3 \text{ m/s}^2}|It covers 3 cm^2.|It covers 3 m².|\boxed{3^\circ C}|\boxed{3kg}",
        r"\boxed{3x}|\boxed{3 \text{ million}}|\boxed{3\pi \text{ m}}|\boxed{3\mathrm{i}}",
    ),
    ("How far?", r"5 \text{ cm}", "5|It is 5 centimeters.|5cm", r"\boxed{5 \text{ km}}|It is 5 m."),
    (
        "What is 20 plus 21?",
        "41",
        "The answer is:\n\n$$\n41\n$$\nThat took 2 steps.|**Final Answer**\n\n41\n\nIn 2 steps."
        "|Answer:\n```\n41\n```|The answer is\n\\[\n20 + 21 = 41\n\\]|####\n41"
        r"|First \boxed{20 + 20 = 40}. Add 1. So the answer is 41."
        r"|\boxed{41}. This answer is 1 off."
        r"|\boxed{41}. The answer is about 40.",
        "The answer is\n\\[\n42\n\\]|\\boxed{41}\nFinal answer: 42",
    ),
    (
        "Find the line.",
        "2x-y+5=0",
        "The line is 2x - y + 5 = 0.|So we get y = 2x + 5, as required.|It is 2x − y + 5 = 0",
        "The line is 2x + y + 5 = 0.|It is 0.",
    ),
    ("Find the root.", "0", "So x = 0.", r"The line is 2x - y + 5 = 0.|\boxed{x^2 - 1 = 0}"),
    ("Find the radius.", "25", "", "The circle is x^2 + y^2 = 25."),
    ("Find the point.", "(3,4)", "The point is (3, 4).", "The point is (4, 3)."),
    ("How much?", "-5", "#### –5", "#### 5"),
    ("How much?", "18", "It is $18 at the 2 stalls.|It is $18, including $2 of tax.", "At 2."),
    ("Find x + y.", "7", r"So x + y = 7.|\boxed{x+y=7}", "So 2x + 3 = 7."),
    ("Expand it.", "x^2+2x+1", "It expands to x² + 2x + 1.", "It expands to x^2 + 1."),
    (
        "What is the area?",
        r"9\pi",
        r"It is 9 pi.|It is 9*pi.|It is 9\pi cm^2.|9π square units|So A = πr^2 = 9π.|28.2743",
        "The area is 9.|The area is 6π.",
    ),
    ("What is the area?", "9", "9 pies", "The area is 9π.|It is 9 pi.|It is π/9."),
    ("Which angle?", r"\frac{3\pi}{4}", "The angle is 3π/4.", "The angle is 3/4."),
    (
        "Evaluate it.",
        "e^2 + 2i",
        r"\boxed{\mathrm{e}^{2} + 2\mathrm{i}}",
        r"\boxed{\mathrm{e}^2+2}",
    ),
    ("Evaluate it.", r"2\mathrm{e}", r"\boxed{2e}|\boxed{2\text{e}}", r"\boxed{2}"),
    (
        "Books cost $12, $14 and $15. What is the total?",
        "41",
        "She pays $41 for the 3 books.|12 + 14 + 15 = $41 for all 3.|It is $41 (3 books)."
        "|For 3 books she pays $41.|She pays 41 dollars over 2 days.|It is 41 (12 + 14 + 15).",
        "She pays $3 for the 41 books.|She had $41 and now pays $40.",
    ),
    (
        "She sells 5 of her pens at $4 each. How many pens are left?",
        "5",
        "She had 10 pens and now has 5.|Out of 10 pens, she has 5 left.|She has 5 pens and 3 caps."
        "|She sells half of her 10 pens, leaving 5.",
        "She had 5 pens and now has 4.",
    ),
    (
        "What speed does she need to average 4 miles per hour?",
        "6",
        "She needs 6 miles per hour for the remaining 2 miles to average 4 miles per hour.",
        "She needs 2 miles per hour for the remaining 6 miles to average 4 miles per hour.",
    ),
    (
        "Find the size h.",
        "12",
        r"It is 12m tall.|It weighs 12g.|\boxed{12m}|\boxed{12\,\Omega}|12 Ω|\boxed{12 \text{ μm}}"
        r"|\boxed{12\,\mu\text{m}}|It is 12x bigger.|one dozen eggs, or 1 dozen",
        r"\boxed{12h}|\boxed{12 mnp}|\boxed{12\mu}|\boxed{12\text{k}}|\boxed{12 \text{ or more}}",
    ),
    ("A mass m hangs still. Find the force.", "3mg", r"\boxed{3 m g}", r"\boxed{3}"),
    ("Simplify 2km + km for real k, m.", "3km", r"\boxed{3mk}", r"\boxed{3}"),
    ("Find the area.", "5 cm^2", "5 square centimetres|5 sq cm|5 cm squared", "5 cm|5 cm^3"),
    (
        "How fast?",
        "5 m/s",
        r"5 meters per second|5 metres a second|\boxed{5\,\mathrm{m\,s^{-1}}}",
        "5 m/s^2|5 km per second",
    ),
    ("How many hours?", "2", "It takes 2h.", "It takes 2 hours and 30 minutes."),
    ("How many hours?", "2.5", "It takes 2 hours and 30 minutes.|two and a half hours", ""),
    ("How much, in millions of dollars?", "3", r"$3 million|\boxed{\$3\text{M}}", "$3 billion"),
    ("How many dozen?", "7", "She has 7 dozen eggs.", "She has 84."),
    ("How many quarters?", "3", "She has three quarters.", ""),
    ("Find it.", "2k/3", "It is $2k/3$.", "It is $2k."),
    ("What is the lap time?", "45:30", r"\boxed{45:30 \text{ min}}", r"\boxed{3:2}|\boxed{1.5}"),
    ("Compare the areas.", "25:36", r"\boxed{\frac{25}{36}}", r"\boxed{36:25}"),
    ("Give A:B in simplest form.", "3:20", r"\boxed{\frac{3}{20}}", r"\boxed{20:3}"),
    (
        "When?",
        "2:30 PM EST",
        r"\boxed{2:30 \text{ PM EST}}|14:30|\boxed{2\colon30}",
        r"\boxed{2:30 \text{ PM PST}}|\boxed{2:30 \text{ AM EST}}",
    ),
    ("When?", "2:30", r"\boxed{2:30 \text{ PM EST}}", r"\boxed{2:30 \text{ or later}}"),
    ("Divide from the left.", "1/2/10", r"\boxed{0.05}", r"\boxed{5}"),
    ("How many minutes?", "20", "She runs 5 laps in 20 minutes.", "She runs 20 laps in 5 minutes."),
]


def labels(task, question, gold, responses):
    record = {"task": task, "question": question, "answers": [gold]}
    return {r: grade_response(record | {"response": r}) for r in responses.split("|") if r}


@pytest.mark.parametrize(
    ("task", "question", "gold", "right", "wrong"),
    [("math", *kind) for kind in BOTH + MATH] + [("trivia", *kind) for kind in BOTH],
)
def test_kinds(task, question, gold, right, wrong):
    assert [r for r, ok in labels(task, question, gold, right).items() if ok is not True] == []
    assert [r for r, ok in labels(task, question, gold, wrong).items() if ok is not False] == []


def test_trivia_keeps_apart_what_only_looks_equal():
    assert labels("trivia", "Which metre?", "3/4", "6/8") == {"6/8": False}
    assert all(labels("trivia", "How many?", "300", "On May 5 300 men came.").values())
    assert all(labels("trivia", "What cost?", "$2.5 million", "$2.5M|$2,500,000").values())


def spellings(value):
    mantissa, _, power = f"{value:e}".partition("e")
    power = int(power)
    return [
        f"{value:f}",
        f"{value:,f}",
        f"{value:E}",
        f"{mantissa} x 10^{power}",
        f"{mantissa}×10{str(power).translate(RAISED)}".replace("-", "−"),
        rf"{Decimal(mantissa).scaleb(1):f} \times 10^{{{power - 1}}}",
    ]


@quick
@given(st.integers(-99_999, 99_999).filter(bool), st.integers(-60, 60), st.data())
def test_equal_values_grade_alike_and_unequal_ones_do_not(digits, power, data):
    value = Decimal(digits).scaleb(power)
    gold = data.draw(st.sampled_from(spellings(value)))
    others = [-value, value.scaleb(1), Decimal(digits + 1).scaleb(power)]
    wording = data.draw(st.sampled_from(["{}", "It comes to {}.", r"\boxed{{{}}}"]))
    for task in ("math", "trivia"):
        for said in [value, *others]:
            responses = "|".join(map(wording.format, spellings(said)))
            assert set(labels(task, "How much?", gold, responses).values()) == {said == value}
        assert len({answer_key(wording.format(text), task) for text in spellings(value)}) == 1


@quick
@given(st.times(), st.times())
def test_a_time_is_right_on_either_clock_only_if_it_is_the_same(gold, other):
    for task in ("math", "trivia"):
        for said in (gold, other):
            half = "pm" if said.hour >= 12 else "am"
            same = f"{said:%H:%M}" == f"{gold:%H:%M}"
            response = f"It ends at {said:%H:%M}."
            written = f"{gold:%I:%M} {'p.m.' if gold.hour >= 12 else 'a.m.'}"
            assert labels(task, "When?", written, f"{said:%I:%M} {half}").popitem()[1] is same
            assert labels(task, "When?", f"{gold:%H:%M}", response) == {response: same}
