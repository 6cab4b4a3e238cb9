"""A model that thinks: its switch, and thoughts that never end."""

import tiny

import selfknow
from selfknow.cli.main import main
from selfknow.jobs.run_file import read_run
from selfknow.modeling.decoder import Decoder

QUESTION = "What colour is the box?"
EXAMPLE = ["What colour is the sky?", "blue"]
BRIEF = {"max_new_tokens": 5, "answer_tokens": 3}


def prompts(model, **options):
    rows = selfknow.generate(model=model, data=tiny.questions(1), **BRIEF, **options)
    return rows[0]["prompt"]


def test_turning_thinking_on_drops_the_examples_that_show_none(backbone):
    assert "Mars" in prompts(backbone) and "Mars" in prompts(backbone, thinking=False)
    assert "Mars" not in prompts(backbone, thinking=True)
    assert EXAMPLE[0] in prompts(backbone, thinking=True, tasks={"trivia": {"examples": [EXAMPLE]}})
    already = {"trivia": {"template_kwargs": {"enable_thinking": True}}}
    assert "Mars" in prompts(backbone, thinking=True, tasks=already)


def test_a_thought_that_never_ends_is_closed_and_marked(checkpoint, capsys):
    sk = selfknow.load(checkpoint)
    assert sk.ask(QUESTION, thinking=True, **BRIEF).thought_cut_off
    assert not sk.ask(QUESTION, **BRIEF).thought_cut_off
    flags = ["--thinking", "--max-new-tokens", "5", "--answer-tokens", "3"]
    main(["ask", QUESTION, "--model", str(checkpoint), *flags])
    assert "[thought cut off]" in capsys.readouterr().out


def test_a_thought_that_fills_the_context_is_marked_and_scores_nothing(checkpoint):
    sk = selfknow.load(checkpoint)
    [row] = selfknow.generate(
        model=checkpoint, data=[{"question": QUESTION}], thinking=True, **BRIEF
    )
    Decoder(sk.model).limit_context(len(sk.tokenizer.encode(row["prompt"])) + 4)
    answer = sk.ask(QUESTION, thinking=True)
    assert (answer.text, answer.finish_reason, answer.p_correct) == ("", "length", 0)


def test_records_keep_the_mark_when_a_run_is_resumed(backbone, tmp_path, caplog):
    options = {"data": tiny.questions(2), "thinking": True, "work_dir": tmp_path / "work", **BRIEF}
    for _ in range(2):
        rows = selfknow.generate(model=backbone, **options)
        assert [row["thought_cut_off"] for row in rows] == [True, True]
    assert "2 thoughts were cut off" in caplog.text


def test_a_share_of_questions_is_asked_as_the_thinking_flag_would(backbone):
    options = {"model": backbone, "data": tiny.questions(20), **BRIEF}
    mixed = selfknow.generate(**options, thinking_share=0.5)
    ways = {way: selfknow.generate(**options, thinking=way) for way in (False, True)}
    marks = [row.get("thinking_on", False) for row in mixed]
    assert 4 < sum(marks) < 16
    for i, (row, mark) in enumerate(zip(mixed, marks, strict=True)):
        assert all(row[name] == ways[mark][i][name] for name in ("prompt", "response"))


def test_a_mark_from_an_earlier_run_turns_nothing_on(backbone):
    [marked] = [row | {"thinking_on": "TRUE"} for row in tiny.questions(1)]
    [row] = selfknow.generate(model=backbone, data=[marked], **BRIEF)
    assert row["prompt"] == prompts(backbone) and "thinking_on" not in row


def test_the_examples_in_a_run_file_go_as_the_default_ones_do(backbone, tmp_path):
    selfknow.generate(model=backbone, data=tiny.questions(1), out=tmp_path / "a.jsonl", **BRIEF)
    stored = read_run(tmp_path / "a.jsonl")["tasks"]
    assert stored["trivia"]["examples"]
    assert "Mars" not in prompts(
        backbone, thinking=True, tasks={"trivia": stored["trivia"] | BRIEF}
    )


def test_evaluate_counts_thoughts_that_were_cut_off(checkpoint, tmp_path):
    options = {"data": tiny.questions(4), "thinking_share": 1, "out": tmp_path / "results"}
    results = selfknow.evaluate(model=checkpoint, **options, max_new_tokens=2, answer_tokens=40)
    assert results["counts"]["cut_off"] == 4
