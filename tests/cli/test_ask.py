from types import SimpleNamespace

import pytest

import selfknow
from selfknow.cli.main import main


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
