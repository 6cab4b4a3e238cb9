import json
import subprocess
import sys
from dataclasses import asdict

import pytest
import tiny
from openai_server import chat, serve

import selfknow
from selfknow.cli.main import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command line in `tmp_path`, and gives its status, output and error stream."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def test_ask_prints_what_the_python_call_gives(run, checkpoint):
    answer = selfknow.load(checkpoint).ask("Who?")
    status, out, _ = run("ask", "Who?", "--model", checkpoint, "--json")
    assert (status, json.loads(out)) == (0, asdict(answer))
    assert f"p_correct: {answer.p_correct:.3f}" in run("ask", "Who?", "--model", checkpoint)[1]


def test_the_commands_chain_and_keep_stdout_for_results(run, backbone, tmp_path):
    tiny.write_jsonl(tmp_path / "q.jsonl", tiny.questions())
    (tmp_path / "recipe.yaml").write_text(
        f"model: {backbone}\nmax-new-tokens: 9\nlearning_rate: 1e-4"
    )
    flags = "--config", "recipe.yaml", "--max-new-tokens", 3
    assert run("generate", *flags, "--data", "q.jsonl", "--out", "a.jsonl")[:2] == (0, "")
    assert max(len(row["response_ids"]) for row in tiny.read_jsonl(tmp_path / "a.jsonl")) == 3
    grader = "--grader", f"{tiny.__file__}:coin_grader", "--regrade"
    assert run("grade", "--data", "a.jsonl", *grader, "--out", "b.jsonl")[:2] == (0, "")

    status, out, err = run("train", *flags, "--data", "b.jsonl", "--out", "head")
    assert (status, out) == (0, "head\n")
    assert "24/24" in err
    status, out, _ = run("score", "--model", "head", "--data", "b.jsonl", "--limit", 5)
    assert [0 < json.loads(line)["p_correct"] < 1 for line in out.split("\n")[:-1]] == [True] * 5
    status, out, _ = run("evaluate", "--model", "head", "--data", "b.jsonl", "--out", "eval")
    assert status == 0
    assert "AUROC" in out
    assert {"scored.jsonl", "metrics.json", "report.html"} <= {
        p.name for p in tmp_path.glob("eval/*")
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ask", " ", "--model", "HEAD"], "question is empty"),
        (["ask", "Who?", "--model", "PLAIN"], "no correctness head"),
        (["ask", "why " * 2000, "--model", "HEAD"], "context"),
        (["ask", "Who?", "--model", "HEAD", "--device", "abacus"], "abacus"),
        (["score", "--data", "absent.jsonl", "--model", "HEAD"], "absent.jsonl"),
        (["score", "--data", "good.jsonl", "--model", "PLAIN"], "no correctness head"),
        (["score", "--data", "good.jsonl", "--model", "HEAD", "--out", "."], "is a folder"),
        (
            ["score", "--data", "good.jsonl", "--model", "HEAD", "--out", "good.jsonl/x"],
            "good.jsonl",
        ),
        (["generate", "--data", "bad.jsonl", "--model", "PLAIN"], "line 2"),
        (["generate", "--data", "good.jsonl", "--limit", 0], "at least 1"),
        (["generate", "--model", "PLAIN"], "--data is required"),
        (["train", "--config", "typo.yaml"], "Try 'epochs'"),
        (["train", "--config", "absent.yaml"], "absent.yaml"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(
    run, tmp_path, backbone, checkpoint, arguments, cause
):
    tiny.write_jsonl(tmp_path / "good.jsonl", tiny.graded_records(2))
    (tmp_path / "bad.jsonl").write_text('{"question": "Why?"}\n{"question": \n')
    (tmp_path / "typo.yaml").write_text("epocs: 3")
    status, out, err = run(*({"HEAD": checkpoint, "PLAIN": backbone}.get(a, a) for a in arguments))
    assert (status, out, err.count("selfknow: error:")) == (2, "", 1)
    assert cause in err.partition("selfknow: error:")[2]


@pytest.mark.parametrize(
    "arguments", [["--help"], ["train", "--help"], ["grade", "--data", "a.jsonl"]]
)
def test_help_and_grade_load_no_heavy_package(tmp_path, arguments):
    tiny.write_jsonl(tmp_path / "a.jsonl", tiny.graded_records(2))
    command = [sys.executable, "-X", "importtime", "-m", "selfknow", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.split("\n")}
    assert "selfknow.jobs.options" in imported
    assert not imported & {"torch", "transformers", "datasets", "trl", "peft"}


def test_an_answers_escape_sequences_are_shown_and_not_obeyed(checkpoint, capsys):
    with serve(lambda *_: chat("Red\x1b]0;title\x07\r\x9b2J\nso")) as server:
        flags = ["--threshold", "1", "--escalate-to", "big", "--escalate-endpoint", server.url]
        assert main(["ask", "--model", str(checkpoint), *flags, "Why?"]) == 0
    assert capsys.readouterr().out.startswith("Red\\x1b]0;title\\x07\\r\\x9b2J\nso\n")
