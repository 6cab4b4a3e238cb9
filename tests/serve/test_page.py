"""The page, in the Chromium or Chrome that is on PATH."""

import shutil
from dataclasses import replace

import pytest
import tiny
from playwright import sync_api as playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<img src=x onerror=\"document.title='run'\">"

pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on PATH")


@pytest.fixture
def page():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=BROWSER, args=QUIET)
        playwright.expect.set_options(timeout=30_000)
        yield browser.new_page()
        browser.close()


def test_ask_with_a_key_and_watch_the_confidence_move(start, page, monkeypatch):
    expect, served = playwright.expect, start(api_key="secret", threshold=1, chunk_tokens=1024)
    fetched, errors = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    question = "What colour is box number 7?"
    [whole] = served.chat(question).choices

    def ask(text):
        page.get_by_label("Question").fill(text)
        page.get_by_role("button", name="Ask").click()

    def pause(jobs, number):
        if number == 4:
            served.answerer.go.clear()

    page.goto(served.url)
    ask(question)
    expect(page.get_by_role("alert")).to_contain_text("API key")
    page.get_by_label("API key").fill("secret")
    ask(" ")
    expect(page.get_by_role("alert")).to_contain_text("empty")

    served.answerer.before_pass = pause
    ask(question)
    served.until(lambda: not served.answerer.go.is_set())
    page.wait_for_function("() => document.getElementById('curve').points.length === 3")
    expect(page.locator(".confidence")).to_contain_text("%")
    expect(page.get_by_role("status")).to_be_empty()
    served.answerer.go.set()
    expect(page.get_by_role("status")).to_contain_text("Abstain")
    assert page.locator(".answer").text_content() == whole.message.content
    shown = float(page.locator(".confidence").text_content().removesuffix("%"))
    assert shown == pytest.approx(100 * whole.p_correct, abs=0.1)

    run = served.answerer.run

    def write_markup(jobs):
        for events in run(jobs):
            yield [(job, replace(step, text=MARKUP)) for job, step in events]

    monkeypatch.setattr(served.answerer, "run", write_markup)
    page.get_by_role("button", name="New chat").click()
    ask(MARKUP)
    expect(page.locator(".answer")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("Stopped.")
    served.until(lambda: served.submitted[-1].closed)

    assert not errors
    assert all(url.startswith(served.url) for url in fetched)


def test_a_conversation_about_a_passage_marks_its_doubts(start, by_sentence, page, monkeypatch):
    expect, served = playwright.expect, start(model=by_sentence, threshold=0.5)
    said = "🍮🍮 The answer is red. The answer is blue."
    tiny.dictate(monkeypatch, served.answerer.runner.tokenizer, said)
    page.goto(served.url)
    page.get_by_label("Passage").fill("The box is red.")
    for turn, question in enumerate(("What colour is box number 7?", "And box 8?")):
        page.get_by_label("Question").fill(question)
        page.get_by_role("button", name="Ask").click()
        expect(page.get_by_role("status").nth(turn)).to_contain_text("caller's own")
    expect(page.locator(".answer")).to_have_text([said] * 2)
    expect(page.locator("article").first.locator("mark.wrong").last).to_have_text(said[22:])
    record = served.answerer.runs[-1][0].record
    assert [turn["content"] for turn in record["messages"][1:]] == [said, "And box 8?"]
    assert record["context"] == "The box is red."
