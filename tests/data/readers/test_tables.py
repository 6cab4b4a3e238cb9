import pytest

from selfknow.errors import SelfKnowError

CLEAN = 'question,answer,correct\nCafé for £1?,007,TRUE\n"Two,\nlines; ""x""",NA,0\nWhat?,None,\n'
SEMICOLONS = (
    'question;answer;correct\nCafé for £1?;007;WAHR\n"Two,\nlines; ""x""";NA;0\nWhat?;None;\n'
)
EXPECTED = [
    {"id": "1", "question": "Café for £1?", "answers": ["007"], "correct": True},
    {"id": "2", "question": 'Two,\nlines; "x"', "answers": ["NA"], "correct": False},
    {"id": "3", "question": "What?", "answers": ["None"], "correct": None},
]
FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace("; ", "@").replace(";", "\t").replace("@", "; "),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Quiz night, round 2\n\n" + CLEAN,
    "title that is a column name": "Question,,\nTask:,trivia,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("What?", ",,\n  \nWhat?") + ",,\n\n",
    "header spelling": CLEAN.replace("question,answer,correct", ' Question ,"ANSWER",Correct '),
    "trailing separator": CLEAN.replace("correct", "correct,").replace("TRUE", "TRUE,"),
    "padded": CLEAN.replace(",answer", ", answer").replace(",NA", ', "NA"'),
    "repeated header": CLEAN.replace("What?", "question,answer,correct\nWhat?"),
    "crlf": CLEAN.replace("\n", "\r\n").replace("Two,\r", "Two,"),
    "cr": CLEAN.replace("\n", "\r").replace("Two,\r", "Two,\n"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_read_like_the_clean_table(read, form):
    assert read(FORMS[form], "T.CSV") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encodings(read, caplog, encoding):
    assert read(CLEAN.encode(encoding)) == EXPECTED
    assert ("Windows-1252" in caplog.text) == (encoding == "cp1252")


def test_named_encoding(read, caplog):
    content = "question\nКто?\n".encode("cp1251")
    assert read(content, encoding="cp1251")[0]["question"] == "Кто?" and not caplog.text
    assert read(CLEAN.encode("utf-8-sig"), encoding="utf-8") == EXPECTED
    for encoding, message in [("utf-8", "is not utf-8"), ("klingon", "Unknown encoding")]:
        with pytest.raises(SelfKnowError, match=message):
            read(content, encoding=encoding)


def test_mapped_header_under_a_title_with_two_possible_delimiters(read):
    text = "Quiz\nFrage;Antwort;Preis, netto, EUR\nWer?;ich;1,5\nWo, bitte?;hier;2\nWas?;das;3\n"
    records = read(text, columns="question=frage,answers=Antwort")
    assert [r["question"] for r in records] == ["Wer?", "Wo, bitte?", "Was?"]
    assert records[0]["Preis, netto, EUR"] == "1,5"


def test_one_column_keeps_its_commas(read):
    records = read('question\nWho, me?\n"You, too?"\nA\u2028B\x85C\n')
    assert [r["question"] for r in records] == ["Who, me?", "You, too?", "A\u2028B\x85C"]


def test_plain_tsv_may_open_a_cell_with_a_quote(read):
    records = read('question\tanswer\n"Emma" is by?\tAusten\n"Open\tx\nNext?\ty\n', "t.tsv")
    assert [r["question"] for r in records] == ['"Emma" is by?', '"Open', "Next?"]


def test_responses_are_verbatim_long_or_empty(read):
    long = " x" * 100_000
    records = read(f"question,response\na,{long}\nb,\n", need=("response",))
    assert [r["response"] for r in records] == [long, ""]


def test_numbers_in_cells(read):
    first, second = read("question;sample;p_correct\na;1.0;0,25\nb;;NaN\n")
    assert (first["sample"], first["p_correct"]) == (1, 0.25)
    assert second == {"id": "2", "question": "b"}


def test_unnamed_and_repeated_other_columns_survive(read):
    (record,) = read(",question,note,note\n7,q,a,b\n")
    assert record == {"id": "1", "column_1": "7", "question": "q", "note": "a", "column_4": "b"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('T\n\nquestion,answer\n"a\nb",c\n,d\n', "line 6: the question is empty"),
        ("question,answer\nWho, me?,yes\n", "line 2: 3 cells under 2"),
        ('question,answer\na,b\n"c,d\ne,f\n', "line 3: a quoted cell"),
        ("question,question\na,b\n", "two columns are named 'question'"),
        ("Frage;Antwort\na;b\n", "no column 'question'.*'Frage', 'Antwort'.*--columns question="),
        ("Who wrote Emma?,Austen\nWho wrote Ulysses?,Joyce\n", "line 1: the header is missing"),
        ("Quiz\n\n2+2;4\n3+3;6\n", "line 3: the header is missing"),
        ("What is another word for issue?,problem\nWhy?,because\n", "header is missing"),
        ("Name the largest planet of the solar system\n", "header is missing"),
        ("question,answer\n#BEZUG!,a\n", "line 2: 'question' holds the spreadsheet error #BEZUG!"),
        ("question,answer\n", "is empty"),
        ("", "is empty"),
        (",,,,\n", "is empty"),
        ("question\nq\n".encode("utf-16-le"), "--encoding utf-16"),
    ],
)
def test_bad_tables(read, content, message):
    with pytest.raises(SelfKnowError, match=message):
        read(content)


@pytest.mark.parametrize("rows", ['"Hi?\tBob\nq\tX\nIs it 5"\tY\n', 'Hi?\t"Bob\nq\t5"\n'])
def test_a_stray_quote_does_not_merge_rows(read, rows):
    with pytest.raises(SelfKnowError, match="line 3: a cell opens with a quote"):
        read("question\tanswer\na\tb\n" + rows, "t.tsv")


def test_a_quoted_cell_may_hold_indented_lines(read):
    [record] = read('question\tresponse\nq\t"def f():\n\treturn 1"\n', "t.tsv")
    assert record["response"] == "def f():\n\treturn 1"


def test_a_response_column_that_is_all_blank_is_absent(read):
    assert not any("response" in r for r in read("question,response\na,\nb, \n"))
    assert not any("response" in r for r in read("question,Out\na,\n", columns="response=Out"))
    assert [r["response"] for r in read("question,response\na,\nb,x\nc,\n")] == ["", "x", ""]


def test_a_header_may_ask_something(read):
    (record,) = read(
        "Is it right?,What did you ask?\nyes,q\n", columns="question=What did you ask?"
    )
    assert record["question"] == "q"
    assert read("Is it right?,question\nyes,q\n")[0]["Is it right?"] == "yes"


def test_rows_past_the_limit_are_not_parsed(read):
    assert len(read("question,answer\na,1.5\nb,c,d\n", limit=1)) == 1


def test_a_probability_may_be_a_percentage(read):
    assert read("question;p_correct\na;12,5 %\n")[0]["p_correct"] == 0.125
