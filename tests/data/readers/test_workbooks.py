import csv
import datetime as dt
import io
import zipfile
from pathlib import Path

import openpyxl
import pytest

from selfknow.data.readers import local_paths, read_records, source_name
from selfknow.errors import SelfKnowError

SHEET = "xl/worksheets/sheet1.xml"
TABLE = [["Question", "Answer", "correct"], ["Café?", "007", True], ["Two\nlines", 13.0, False]]


def workbook(*sheets, edit=None):
    """The sheets are named S1, S2, … A cell may be a pair of a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"S{number}")
        for y, row in enumerate(rows, 1):
            for x, cell in enumerate(row, 1):
                value, style = cell if isinstance(cell, tuple) else (cell, None)
                made = sheet.cell(y, x, value)
                made.number_format = style or made.number_format
    if edit:
        edit(book)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def patched(content, old, new, part=SHEET):
    out = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        assert old in source.read(part)
        for name in source.namelist():
            stored = source.read(name)
            target.writestr(name, stored.replace(old, new) if name == part else stored)
    return out.getvalue()


@pytest.fixture
def expected(read):
    text = io.StringIO()
    csv.writer(text).writerows([TABLE[0], TABLE[1], ["Two\nlines", "13", "FALSE"]])
    return read(text.getvalue())


@pytest.mark.parametrize(
    "rows",
    [
        TABLE,
        [["Quiz night"], ["Round", 2], [], *TABLE],
        [[], *([None, None, *row] for row in TABLE)],
        [*TABLE[:2], [], [" ", ""], TABLE[0], TABLE[2], [("", "0.00")] * 9],
    ],
    ids=["clean", "title", "offset", "gaps"],
)
def test_a_sheet_reads_like_its_csv(read, expected, rows):
    assert read(workbook(rows), "T.XLSX") == expected


def test_wrong_dimensions_hide_no_rows(read, expected):
    assert read(patched(workbook(TABLE), b'ref="A1:C3"', b'ref="A1"'), "t.xlsx") == expected


def test_a_workbook_and_its_csv_as_libreoffice_saved_them():
    saved = Path(__file__).parent / "cases" / "libreoffice"
    records = read_records(saved.with_suffix(".xlsx"))
    assert records == read_records(saved.with_suffix(".csv"))
    assert [record["answers"][0] for record in records] == [
        *("13", "0.3", "25%", "1969-07-20", "July 1969", "09:30", "TRUE", "007", "ab", "0")
    ]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (0.1 + 0.2, "0.3"),
        (1e21, "1000000000000000000000"),
        (-1e-7, "-0.0000001"),
        ((1234.567, "#,##0.0"), "1,234.6"),
        ((0.285 * 100, "0"), "29"),
        ((1e40, "0.00"), "1E+40"),
        ((5, '0"%"'), "5%"),
        ((7, "000"), "007"),
        ((1 / 3, "# ?/?"), "1/3"),
        ((dt.date(1969, 7, 2), "mm-dd-yy"), "1969-07-02"),
        ((dt.date(1969, 7, 2), "dd/mm/yyyy"), "1969-07-02"),
        ((dt.date(1969, 7, 2), "d-mmm-yy"), "1969-07-02"),
        ((dt.datetime(1969, 7, 2, 20, 17), "m/d/yy h:mm"), "1969-07-02 20:17"),
        ((dt.date(1822, 3, 4), "d/m/yy"), "1822-03-04"),
        ((dt.date(1822, 3, 4), "dddd, d mmmm yyyy"), "Monday, 4 March 1822"),
        (dt.datetime(1969, 7, 20, 20, 17, 40), "1969-07-20 20:17:40"),
        ((dt.time(0, 3, 59, 400000), "mm:ss.0"), "03:59.4"),
        (dt.timedelta(hours=26, minutes=5), "26:05:00"),
        (True, "TRUE"),
        ("a_x000D_\nb", "a\r\nb"),
    ],
)
def test_values(read, cell, text):
    (record,) = read(workbook([["question", "answer"], ["q", cell]]), "t.xlsx")
    assert record["answers"] == [text] and type(record["answers"][0]) is str


def test_cells_read_as_libreoffice_shows_them():
    saved = Path(__file__).parent / "cases" / "number_formats"
    records = read_records(saved.with_suffix(".xlsx"))
    assert records == read_records(saved.with_suffix(".csv"))
    assert [record["answers"][0] for record in records[:7]] == [
        *("3.33", "66.7%", "March", "Monday", "5 km", "1 1/2", "$3.33")
    ]


def test_a_number_is_never_regrouped(read):
    content = workbook([["question", "answer"], ["q", 1.125], ["r", "1.250,5"]])
    for columns in (None, "answer_decimal_comma=answer"):
        records = read(content, "t.xlsx", columns=columns)
        assert [record["answers"] for record in records] == [["1.125"], ["1250.5"]]


def test_formulas_need_their_saved_result(read):
    content = workbook([["question", "answer"], ["q", "=6*7"]])
    empty = (
        b"<v></v>" if b"<v></v>" in zipfile.ZipFile(io.BytesIO(content)).read(SHEET) else b"<v />"
    )
    assert read(patched(content, empty, b"<v>42</v>"), "t.xlsx")[0]["answers"] == ["42"]
    for unsaved in (content, patched(content, empty, b"<v>0</v>")):
        with pytest.raises(SelfKnowError, match=r"'S1', row 2: 'answer' \(B2\) is a formula"):
            read(unsaved, "t.xlsx")


def test_an_error_cell_matters_only_in_a_column_that_is_used(read):
    content = workbook([["question", "note", "sum"], ["q", "#DIV/0!", "=1+1"]])
    assert read(content, "t.xlsx")[0]["note"] == "#DIV/0!"
    with pytest.raises(SelfKnowError, match=r"row 2: 'note' holds the spreadsheet error"):
        read(content, "t.xlsx", columns="context=note")


def test_rows_share_a_merged_cell(read):
    def merge(book):
        for cells in ("A1:C1", "A3:A5"):
            book["S1"].merge_cells(cells)

    rows = [["Title"], ["passage", "question"], ["p", "a"], [], [None, "b"], [None, "c"]]
    records = read(workbook(rows, edit=merge), "t.xlsx")
    assert [record.get("context") for record in records] == ["p", "p", None]


def hide(book):
    book["S2"].sheet_state = "hidden"


def test_the_only_visible_table_is_read(read, expected):
    other = [["question"], ["old"]]
    assert read(workbook([], [["Notes"], ["Ask nicely."]], TABLE), "t.xlsx") == expected
    assert read(workbook(TABLE, other, edit=hide), "t.xlsx") == expected
    with pytest.raises(SelfKnowError, match=r"'S2' \(hidden\), as in --data .*t.xlsx@S2"):
        read(workbook([["Notes"]], other, edit=hide), "t.xlsx")


def test_a_sheet_is_chosen_by_name(read, expected, tmp_path):
    with pytest.raises(SelfKnowError, match=r"sheets 'S1', 'S2', as in --data .*t.xlsx@S1"):
        read(workbook([["question"], ["q"]], TABLE), "t.xlsx")
    path = tmp_path / "t.xlsx"
    assert read_records(f"{path}@s2") == read_records({"path": path, "split": "S2"}) == expected
    assert (local_paths(f"{path}@S2"), source_name(f"{path}@S2")) == ([path], "t.xlsx")
    with pytest.raises(SelfKnowError, match=r"no sheet 'S3'. Its sheets are 'S1', 'S2'"):
        read_records(f"{path}@S3")


def test_a_huge_merged_range_costs_nothing(read, expected):
    merged = b'</sheetData><mergeCells><mergeCell ref="E1:XFD1048576"/></mergeCells>'
    assert read(patched(workbook(TABLE), b"</sheetData>", merged), "t.xlsx") == expected


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-200], "is damaged"),
        (lambda content: b"question\nq\n", "is not an Excel workbook"),
        (lambda content: b"\xd0\xcf\x11\xe0" + content, "password, or is in Excel's old .xls"),
        (lambda content: patched(content, b"</sheetData>", b"<"), "is damaged"),
        (lambda content: patched(content, b"<sheetData>", b" " * 60_000_000), "unpack to 60 MB"),
        (lambda content: patched(content, b'<row r="3"', b'<row r="2000000000"'), "too large"),
        (lambda content: workbook([]), "is empty"),
    ],
)
def test_bad_workbooks(read, spoil, message):
    with pytest.raises(SelfKnowError, match=f"t.xlsx.*{message}"):
        read(spoil(workbook(TABLE)), "t.xlsx")
