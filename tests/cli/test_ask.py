import io
import json
import shlex
import sys
from types import SimpleNamespace

import pytest
import tiny

import selfknow
from selfknow.cli.examples import EXAMPLES
from selfknow.cli.main import main
from selfknow.cli.parser import build_parser


@pytest.fixture
def ask_about(tmp_path, monkeypatch, capsys):
    """Asks about a file of these bytes, of a model that refuses and quotes its passages."""

    def quote(question, context, **options):
        raise selfknow.SelfKnowError(f"given {context}")

    def ask_about(raw):
        (tmp_path / "passage").write_bytes(raw)
        main(["ask", "Why?", "--context-file", str(tmp_path / "passage")])
        return capsys.readouterr().err

    monkeypatch.setattr(selfknow, "load", lambda **_: SimpleNamespace(ask=quote), raising=False)
    return ask_about


@pytest.mark.parametrize("text", ["Crème, £5\r\n", "42"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_a_passage_is_read_as_an_editor_saved_it(ask_about, text, encoding):
    passage = text.replace("\r", "")
    assert f"given {[passage]}" in ask_about(text.encode(encoding))


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "is empty"),
        ("".encode("utf-16"), "is empty"),
        (b"%PDF-1.7 \x81\x8d", "not plain text"),
        (b"PK\x03\x04\x00\x00", "not plain text"),
        ("こんにちは、世界。".encode("shift-jis"), "Save it as UTF-8"),
    ],
)
def test_a_file_that_is_not_text_is_refused(ask_about, raw, cause):
    assert cause in ask_about(raw)


def test_piped_lines_are_a_batch(checkpoint, monkeypatch, capsys):
    piped = "Who?\r\n\r\nCafé\x1b[2J?\r\n".encode("utf-8-sig")
    questions, flags = ["Who?", "Café\x1b[2J?"], ["--model", str(checkpoint), "--context", "Red."]
    expected = selfknow.load(checkpoint).ask(questions, context="Red.")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped)))
    assert main(["ask", "--json", *flags]) == 0
    found = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [row["question"] for row in found] == questions
    assert [row["p_correct"] for row in found] == [answer.p_correct for answer in expected]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped)))
    assert main(["ask", *flags]) == 0
    assert "> Café\\x1b[2J?" in capsys.readouterr().out
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\n")))
    assert main(["ask", *flags]) == 2


def test_a_chat_loads_once_remembers_and_outlives_a_mistake(by_sentence, monkeypatch, capsys):
    sk, asked = selfknow.load(by_sentence), []
    loads, ask = [sk], sk.ask
    monkeypatch.setattr(selfknow, "load", lambda **_: loads.pop(), raising=False)
    monkeypatch.setattr(sk, "ask", lambda turns, **o: asked.append(len(turns)) or ask(turns, **o))
    tiny.dictate(monkeypatch, sk.tokenizer, "The answer is red. The answer is blue.")
    typed = io.StringIO(f"Who?\n{'why ' * 2000}\n\nWhy?\n/new\nHow?\n")
    monkeypatch.setattr("sys.stdin", typed)
    for stream in (typed, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert main(["ask"]) == 0
    out, err = capsys.readouterr()
    assert asked == [1, 3, 3, 1] and "context" in err
    assert "\x1b[31mThe answer is blue." in out and "\x1b[31mp_correct" in out


def test_help_opens_with_examples_that_parse_and_groups_its_flags(capsys):
    for example in "\n".join(EXAMPLES.values()).split("\n"):
        if words := shlex.split(example.partition(" < ")[0], comments=True):
            build_parser().parse_args(words[1:])
    with pytest.raises(SystemExit):
        main(["ask", "--help"])
    parts = ["examples:", "options:", "deciding:", "  --threshold", "hedging:", "  --dtype"]
    places = list(map(capsys.readouterr().out.index, parts))
    assert places == sorted(places)
