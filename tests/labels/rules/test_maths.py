import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from selfknow.labels.rules import answer_key, grade_records, grade_response, math_process

# Gold, right responses, wrong responses.
KINDS = [
    ("4", ["The answer is 4. The answer is not 5."], ["The answer is not 4.", "It is not four."]),
    ("4", ["It is 4. A common wrong answer is 5."], ["2 + 2 = 4. But it is not **4**."]),
    ("5", ["It is not 3 or 4 but 5."], ["The answer is 5 or 6.", "It is 4 or 5.", "four or five"]),
    ("0.5", ["The answer is 1/2 or 0.5.", "The answer is 0.5, or 50%."], ["0.4 or 0.5"]),
    ("18", ["The answer is 18!", "9 * 2 = 18!", "**18**!"], [r"\boxed{18!}"]),
    ("5!", ["The answer is 5!", "120"], ["The answer is 5."]),
    ("1500", ["The answer is 1.5 thousand.", "15 hundred", "It is 1 500 euros."], ["1.5"]),
    ("2", ["It takes 2 hundred-dollar bills."], ["The answer is 2 thousand."]),
    ("-7", ["It is negative 7.", "Negative seven", "It is minus 7."], ["It is 9 minus 7."]),
    ("3", ["So sqrt(9) = 3 here."], ["It is sqrt(3) here.", "It is √3 here."]),
    (r"2\sqrt{3}", ["It is 2*sqrt(3) here.", "It is 2√3 here."], ["It is 2 here."]),
    ("12", ["She has 12. (Check: 12 + 3 = 15.)", "It is 12 (since 12 + 3 = 15)."], ["15 (not 12)"]),
    ("1,5", ["1.5", "It is 1,5 litres.", r"\boxed{1{,}5}", r"\boxed{5, 1}"], ["15", "5"]),
    ("7", [r"\boxed{07}", "Seven.", "A: 7", "#### 7", r"\boxed{x = 7}", "3 + 4 = 7"], ["17", ""]),
    ("7", ["The answer is 7. I used 2 steps.", "It is 7, not 8.", "**7**"], ["7. No, wait, 8."]),
    ("7", [r"\boxed{7 \text{ apples}}", "So $x = 7$."], [r"\boxed{7} \boxed{8}", "7 - 1 = 6"]),
    ("5", ["She has 5 left after 30 days.", "The answer is 5 apples."], ["5 days leave 6."]),
    ("-3", ["2 - 5 = -3", r"\boxed{−3}", "It is -3."], ["3", "6-3", "It is 5 - 3"]),
    ("1250", [r"\boxed{\$1,250}", r"\boxed{1{,}250}", "It costs $1,250.00."], ["1.250", "250"]),
    ("1250", ["From $250 each, it is $1,250 in all.", "€1,250"], ["It is $1,250,000."]),
    (r"10,\!080", ["10080"], ["80"]),
    ("2500000", ["About 2.5 million people"], ["2.5"]),
    (r"\frac{1}{2}", ["1/2", r"\boxed{\dfrac12}", ".5", r"It is \(\frac{2}{4}\)."], ["2", "1/0"]),
    (r"\frac{1}{3}", [r"\boxed{0.333333}"], [r"\boxed{0.33}"]),
    (r"1\frac{4}{5}", ["1 4/5", r"\boxed{1.8}"], ["14/5"]),
    (".0000672", ["0.0000672", "6.72e-5"], ["0.0000671"]),
    ("25", [r"\boxed{25\%}", "It is 25%."], [r"\boxed{2 5}"]),
    (r"90^\circ", ["90", "90°", "It is 90 degrees."], ["9"]),
    (r"2\sqrt{2}", [r"\boxed{\sqrt{8}}", r"It is $\sqrt{8}$.", "2*sqrt(2)"], [r"\boxed{2}"]),
    ("(x+1)^2", [r"\boxed{x^2+2x+1}", "The answer is x^2 + 2x + 1."], [r"\boxed{x^2+1}"]),
    ("(3,4]", [r"\boxed{\left(3, 4\right]}"], [r"\boxed{[3,4]}", r"\boxed{4}"]),
    ("1,-2", [r"\boxed{-2, 1}"], [r"\boxed{1}"]),
    (r"\text{east}", [r"\boxed{\text{East}}", "The answer is east."], [r"\boxed{seat}"]),
    (r"\text{(C)}", [r"\boxed{C}"], [r"\boxed{B}"]),
    (r"Add 2 and 3 to get $\boxed{5}$.", ["5"], ["3"]),
    ("2 + 3 = 5\n#### 5", ["5"], ["3"]),
]
TOWER = r"\boxed{9^{9^{9^{9}}}}"


def row(gold, response):
    question = "What is left after 30 days?"
    return {"task": "math", "question": question, "answers": [gold], "response": response}


@pytest.mark.parametrize(("gold", "right", "wrong"), KINDS)
def test_kinds(gold, right, wrong):
    labels = {response: grade_response(row(gold, response)) for response in right + wrong}
    assert labels == dict.fromkeys(right, True) | dict.fromkeys(wrong, False)


def test_gold_that_cannot_be_parsed_is_ungraded():
    assert grade_response(row(r"\frac{", r"\boxed{1}")) is None


def test_threads_get_their_own_verdicts():
    rows = [row(str(n), rf"\boxed{{\sqrt{{{n * n + n % 2}}}}}") for n in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(grade_response, rows)) == [False, True] * 4


def test_a_time_out_is_counted_and_the_next_row_is_graded(monkeypatch):
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(math_process, "DEADLINE_SECONDS", 0.3)
        summary = pool.submit(grade_records, [row("4", TOWER), row("4", "4")]).result()
    assert (summary.correct, summary.wrong, summary.ungraded, summary.failed) == (1, 0, 1, 1)
    assert "0.3 seconds" in summary.first_failure
    assert grade_response(row("4", r"\boxed{\sqrt{16}}")) is True


def test_a_huge_expression_is_ungraded():
    assert grade_response(row("4", rf"\boxed{{{'1+' * 5000}1}}")) is None


@pytest.mark.skipif(os.name != "posix", reason="probes a process id with signal 0")
def test_a_script_needs_no_main_guard_and_leaves_no_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "from selfknow.labels.rules import grade_response, math_process\n"
        "assert grade_response({'answers': ['2x'], 'response': '$x+x$'}, 'math')\n"
        "assert not {'torch', 'sympy'} & set(sys.modules)\n"
        "print(math_process._worker.process.pid)\n"
    )
    worker = int(subprocess.check_output([sys.executable, script]))
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_answer_key():
    halves = [r"\boxed{\frac{1}{2}}", "The answer is 0.50.", "It is 2/4", r"\boxed{\tfrac12}"]
    assert {answer_key(response, "math") for response in halves} == {"1/2"}
    assert answer_key(r"\boxed{x + 1}", "math") == answer_key("It is $x+1$.", "math")
    assert answer_key("I give up.", "math") == ""
