import subprocess
import sys
import threading
from itertools import count

import pytest
import tiny
from openai_server import chat, error, last_turn, serve

import selfknow
from selfknow.engines import client
from selfknow.engines.auxiliary import open_chat, served
from selfknow.labels.judge import Judge, full_question
from selfknow.labels.rules import grade_records


def rows(*responses):
    return [{"question": "Capital?", "answers": ["Rome", "Roma"], "response": r} for r in responses]


def judged(server, records, concurrency=2):
    summary = grade_records(records, grader=Judge(open_chat("served", server.url, concurrency)))
    return [record["correct"] for record in records], summary


def test_the_judge_sees_the_question_the_gold_and_only_the_final_answer():
    records = rows("<think>Milan?</think>The Eternal City", "Turin")
    with serve(lambda _, body: chat("Yes." if "Eternal" in last_turn(body) else "No")) as server:
        assert judged(server, records, 1)[0] == [True, False]
    shown = last_turn(server.requests[0][1])
    assert "Capital?" in shown and "Rome | Roma" in shown and "Milan" not in shown


def test_plain_cases_need_no_request():
    records = [*rows(" rome.", "<think>Rome, or"), {"question": "Why?", "response": "So."}]
    with serve(lambda *_: error(500)) as server:
        assert judged(server, records)[0] == [True, False, None]
    assert not server.requests


@pytest.mark.parametrize(
    "fields",
    [
        {"question": "Capital?", "context": ["It lies on the Tiber."]},
        {"question": "It lies on the Tiber. Capital?"},
        {"question": "Capital?", "prompt": "Context: It lies on the Tiber.\nQuestion: Capital?"},
        {
            "messages": [
                {"role": "system", "content": "Be brief. It lies on the Tiber."},
                {"role": "user", "content": "Capital?"},
            ]
        },
    ],
)
def test_the_judge_sees_the_passage_once(fields):
    with serve(lambda *_: chat("yes")) as server:
        judged(server, [fields | {"answers": ["Rome"], "response": "The Eternal City"}])
    shown = last_turn(server.requests[0][1])
    assert shown.count("It lies on the Tiber.") == 1 and "Be brief" not in shown


def test_a_prompts_own_wording_is_no_passage():
    prompt = "<|im_start|>system\nToday is Monday.<|im_end|>\n<|im_start|>user\nCapital?<|im_end|>"
    assert full_question({"question": "Capital?", "prompt": prompt}) == "Capital?"


def test_on_an_unanswerable_row_the_judge_is_asked_whether_the_response_declines():
    records = [row | {"answerable": False} for row in rows("Search me.", "Rome", "")]
    del records[0]["answers"]
    with serve(lambda _, body: chat("yes" if "Search" in last_turn(body) else "no")) as server:
        assert judged(server, records)[0] == [True, False, False]
    assert ["decline" in last_turn(body) for _, body in server.requests] == [True, True]


def test_failures_are_ungraded_and_counted():
    def answer(route, body):
        if "thinker" in last_turn(body):
            return chat("yes") if body["max_tokens"] > 100 else chat(None, "length")
        return error(500) if "broken" in last_turn(body) else chat("I do not know.")

    with serve(answer) as server:
        labels, summary = judged(server, rows("vague", "broken", "thinker"))
    assert labels == [None, None, True] and summary.failed == 2
    assert "neither yes nor no" in summary.first_failure
    assert len(server.requests) == 3 + (client.RETRIES + 1) + 2


@pytest.mark.parametrize(("hangs", "cause"), [(True, "timed out"), (False, "cannot be reached")])
def test_a_dead_server_is_not_waited_for_on_every_row(monkeypatch, hangs, cause):
    monkeypatch.setattr(client, "RETRIES", 0)
    monkeypatch.setattr(served, "TIMEOUT_SECONDS", 0.2 if hangs else 20)
    over = threading.Event()

    def answer(route, body):
        over.wait(20 * hangs)

    with serve(answer) as server:
        labels, summary = judged(server, rows(*map(str, range(50))))
        over.set()
    assert labels == [None] * 50 and summary.failed == 50 and cause in summary.first_failure
    assert len(server.requests) <= 2


def test_a_burst_of_rate_limits_is_waited_out():
    calls = count()
    with serve(lambda *_: error(429) if 5 < next(calls) < 55 else chat("yes")) as server:
        assert judged(server, rows(*map(str, range(40))), 8)[0] == [True] * 40


def test_a_local_judge_grades_by_its_yes_mass(backbone, monkeypatch):
    assert all(
        record["correct"] in (True, False)
        for record in selfknow.grade(data=rows("Turin", "Milan"), judge=str(backbone))
    )
    judge = Judge(open_chat(str(backbone)))
    for p_yes, verdict in ((0.5, True), (0.49, False)):
        monkeypatch.setattr(judge.chat, "p_yes", lambda prompts, p=p_yes: [p])
        assert judge(rows("Turin")[0]) is verdict


def test_grading_on_a_server_imports_no_torch(tmp_path):
    data = tiny.write_jsonl(tmp_path / "rows.jsonl", rows("Turin"))
    script = (
        "import sys, selfknow;"
        "[row] = selfknow.grade(data=sys.argv[1], judge='served', judge_endpoint=sys.argv[2]);"
        "assert row['correct'] is True and 'torch' not in sys.modules"
    )
    with serve(lambda *_: chat("yes")) as server:
        subprocess.run([sys.executable, "-c", script, data, server.url], check=True)
