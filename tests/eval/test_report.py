import base64
import io

import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib.image import imread

from selfknow.eval.report import render_report
from selfknow.eval.results_folder import REPORT, result_files
from selfknow.eval.summary import Method, summarise

pytestmark = pytest.mark.filterwarnings("error")


def records_of(labels):
    return [
        {"question": f"Who is {i}?", "response": "Ada", "answers": ["Bo", "Cy"], "correct": label}
        for i, label in enumerate(labels)
    ]


def render(records, methods, title="Report"):
    page = render_report(records, methods, summarise(records, methods), title=title)
    return BeautifulSoup(result_files({}, [], page)[REPORT].decode(), "html.parser")


def rows(table):
    return [[cell.get_text(" ", strip=True) for cell in r("td")] for r in table("tr")[1:]]


def test_it_holds_the_tables_the_plots_and_the_worst_mistakes():
    records = records_of([None, True, False, False, True, False])
    records[2].update(task="math", response="<think>Hm.</think>Eve")
    p = [1, 0.9, 0.8, 0.1, 0.7, 0.3]
    methods = [
        Method("head", "Head", p, p, cost=0.02),
        Method("length", "Length", [1] * 6),
        Method("judge", "Judge", [None] * 6),
    ]
    page = render(records, methods)
    head, length, judge = rows(page.table)
    assert (head[1].split()[0], head[2], head[-1]) == ("0.833", "reference", "0.02x")
    assert (length[2].split()[0], length[3]) == ("-0.333", "undefined")
    assert judge[:3] == ["Judge", "failed", ""]
    assert {"Task math", "Task trivia"} <= {heading.text for heading in page("h2")}
    assert rows(page.find(class_="mistakes")) == [
        ["0.800 row 3", "Who is 2?", "Eve", "Bo; Cy"],
        ["0.300 row 6", "Who is 5?", "Ada", "Bo; Cy"],
        ["0.100 row 4", "Who is 3?", "Ada", "Bo; Cy"],
    ]
    assert len(page("img")) == 5
    for image in page("img"):
        pixels = imread(io.BytesIO(base64.b64decode(image["src"].split("png;base64,")[1])))
        assert pixels.std() > 0
    assert not page.select("script, link, iframe, [href], [src]:not(img)")


def test_users_text_stays_text():
    text = '</title></td><em class="x">&amp; {{ 6 * 7 }} $\\frac{$ 中文\u2028'
    records = records_of([True, False])
    records[1].update(question=text, response=text + "\ud800", answers=[text])
    methods = [Method(text, text, [0.6, 0.4], [0.6, 0.4]), Method("b", "B", [None, 1])]
    page = render(records, methods, title=text)
    assert not page("em")
    assert page.title.text == page.h1.text == page.table.td.text == text
    assert [cell.text for cell in page(class_="text")] == [text, text + "\\ud800", text]


@pytest.mark.parametrize(("label", "images"), [(True, 2), (False, 2), (None, 0)])
def test_one_class_or_none(label, images):
    page = render(records_of([label] * 2), [Method("head", "Head", [0, 1], [0, 1])])
    assert rows(page.table)[0][1] == "undefined"
    assert len(page("img")) == images
    assert bool(page.find(class_="mistakes")) == (label is False)


def test_no_head_and_no_method():
    records = records_of([True, False])
    page = render(records, [Method("entropy", "Entropy", [-1.5, -2.5])])
    assert [image["alt"] for image in page("img")] == [
        "ROC plot",
        "Risk and coverage plot",
        "Histogram",
    ]
    assert rows(page.find(class_="mistakes"))[0][0] == "-2.5 row 2"
    assert "50.0%" in render(records, []).text


def test_it_stays_small_with_many_long_rows():
    rng = np.random.default_rng(0)
    p = rng.random(200_000)
    pair = [r | {"response": "word " * 20_000 + "The end"} for r in records_of([False, True])]
    records = [pair[right] for right in (rng.random(len(p)) < p).tolist()]
    summary = summarise(pair, [Method("head", "Head", p[:2], p[:2])])
    page = render_report(records, [Method("head", "Head", p, p)], summary, title="Large")
    assert len(page) < 250_000
    assert page.count("The end") == 20
