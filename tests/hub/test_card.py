import json
import shutil

import pytest
import tiny
import torch
from bs4 import BeautifulSoup
from hub.exports import config_of, edited, untrained
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from transformers import GenerationConfig

import selfknow
from selfknow import SelfKnowError
from selfknow.eval.summary import Method, summarise
from selfknow.hub.names import without_paths


def card_of(folder):
    return ModelCard.load(folder / "README.md")


def figures_of(folder):
    results = card_of(folder).data.eval_results
    return {(r.dataset_split, r.metric_type): r.metric_value for r in results}


def with_decoding(checkpoint, out, **changes):
    trivia = config_of(checkpoint)["selfknow"]["tasks"]["trivia"]
    return edited(checkpoint, out, tasks={"trivia": trivia | changes})


def assert_like_ask(found, folder, **options):
    answer = selfknow.load(folder).ask("Who wrote Dracula?", **options)
    assert found["text"] == answer.text
    assert found["p_correct"] == pytest.approx(answer.p_correct, abs=1e-4)
    return answer


def test_the_example_ignores_the_backbones_decoding_defaults(export_of, tmp_path, run_example):
    source = shutil.copytree(export_of("qwen3"), tmp_path / "source")
    defaults = {"do_sample": True, "temperature": 2.0, "repetition_penalty": 5.0}
    GenerationConfig(eos_token_id=2, no_repeat_ngram_size=1, **defaults).save_pretrained(source)
    out = selfknow.export(model=source, out=tmp_path / "out")
    assert assert_like_ask(run_example(out), out).text


def test_the_example_leaves_out_the_end_token(backbone, tmp_path, run_example):
    """A Gnosis head would read it."""
    settings = {"head": "gnosis-hidden", "epochs": 0.1, "max_new_tokens": 8}
    head = selfknow.fit(model=backbone, data=tiny.graded_records(), out=tmp_path / "h", **settings)
    [record] = selfknow.generate(model=head, data=[{"question": "Who wrote Dracula?"}])
    stopping = edited(head, tmp_path / "stopping", turns={"end": record["response_ids"][4:5]})
    out = selfknow.export(model=stopping, out=tmp_path / "out", light=True)
    assert assert_like_ask(run_example(out), out).finish_reason == "stop"


def test_the_example_closes_a_thought(checkpoint, tmp_path, run_example):
    thinking = {"template_kwargs": {"enable_thinking": True}, "answer_tokens": 4}
    source = with_decoding(checkpoint, tmp_path / "source", **thinking)
    out = selfknow.export(model=source, out=tmp_path / "out")
    assert assert_like_ask(run_example(out), out).text


def test_the_example_reads_the_final_channel(checkpoint, tmp_path, run_example):
    source = shutil.copytree(checkpoint, tmp_path / "source")
    (source / "chat_template.jinja").write_text(tiny.CHAT_TEMPLATE + "{# <|channel|> #}")
    out = selfknow.export(model=source, out=tmp_path / "out")
    assert "<|channel|>final<|message|>" in card_of(out).text
    assert run_example(out)["text"] == ""  # this model never opens one


def test_the_example_samples_if_the_checkpoint_does(checkpoint, tmp_path, run_example):
    source = with_decoding(checkpoint, tmp_path / "source", temperature=0.6, top_p=0.9)
    out = selfknow.export(model=source, out=tmp_path / "out")
    torch.manual_seed(0)
    used = run_example(out)["model"].generation_config
    assert (used.do_sample, used.temperature, used.top_p, used.top_k) == (True, 0.6, 0.9, 0)
    assert "draws its own sample" in card_of(out).text


def test_a_multiple_choice_head_shows_choices(backbone, tmp_path, run_example):
    data = [{**r, "choices": ["red", "blue"], "answers": ["A"]} for r in tiny.graded_records()]
    head = selfknow.fit(model=backbone, data=data, out=tmp_path / "h", epochs=1, max_new_tokens=8)
    out = selfknow.export(model=head, out=tmp_path / "out")
    assert_like_ask(run_example(out), out, choices=["Mary Shelley", "Bram Stoker"])


def test_the_card_reports_the_run(export_of, backbone):
    folder = export_of("qwen3", True)
    held_out, card = config_of(folder)["selfknow"]["results"]["held_out"], card_of(folder)
    assert figures_of(folder) == {
        ("calibration", kind): round(held_out[key], 4)
        for key, kind in (("auroc", "roc_auc"), ("ece", "ece"), ("brier", "brier_score"))
    }
    assert f"| Brier score | {held_out['brier']:.3f} |" in card.text
    assert "fitted on these very rows" in card.text
    assert (folder / "reliability.png").read_bytes().startswith(b"\x89PNG")
    assert f"`{backbone.name}`" in card.text
    assert str(backbone.parent) not in card.content
    assert (card.data.base_model, card.data.license) == (None, None)


def test_a_head_without_results_shows_no_figures(backbone, tmp_path):
    out = selfknow.export(model=untrained(backbone, tmp_path / "new"), out=tmp_path / "out")
    card = card_of(out)
    assert card.data.eval_results is None
    assert "No measured results" in card.text
    assert "AUROC" not in card.text
    assert not (out / "reliability.png").exists()


def summary_of(*names):
    records = tiny.graded_records(40, seed=1)
    p = [0.2 + 0.3 * r["correct"] + i / 100 for i, r in enumerate(records)]
    return summarise(records, [Method(name, name, p, p) for name in names])


def test_metrics_are_shown_and_kept(checkpoint, tmp_path):
    summary = summary_of("head", "length") | {"run": {"data": "my test.jsonl"}}
    (tmp_path / "metrics.json").write_text(json.dumps(summary))
    first = selfknow.export(model=checkpoint, out=tmp_path / "a", metrics=tmp_path / "metrics.json")
    for folder in (first, selfknow.export(model=first, out=tmp_path / "b")):
        assert figures_of(folder)["test", "roc_auc"] == round(summary["auroc"], 4)
        assert ("calibration", "ece") in figures_of(folder)
        text = card_of(folder).text
        assert "on my test.jsonl. Whether it overlaps the training data was not checked." in text
        assert f"`length` | {summary['auroc']:.3f} | not run |" in text
        assert "Reliability on the calibration rows" in text


def test_an_evaluation_gives_the_plot_if_its_rows_are_beside_it(checkpoint, tmp_path):
    data = tiny.write_jsonl(tmp_path / "quiz.jsonl", tiny.graded_records(20, seed=1))
    summary = selfknow.evaluate(model=checkpoint, data=data, out=tmp_path / "report")
    options = {"model": checkpoint, "out": tmp_path / "out", "metrics": tmp_path / "report"}
    out = selfknow.export(**options)
    assert figures_of(out)["test", "ece"] == round(summary["ece"], 4)
    assert "a separate evaluation, on quiz.jsonl." in card_of(out).text
    assert "Reliability on the test rows" in card_of(out).text
    tiny.write_jsonl(tmp_path / "report/scored.jsonl", [{"correct": True, "p_correct": 0.5}])
    assert "Reliability on the calibration rows" in card_of(selfknow.export(**options)).text


def test_metrics_must_be_this_heads_and_an_overlap_is_stated(checkpoint, backbone, tmp_path):
    report = tmp_path / "report"
    selfknow.evaluate(model=checkpoint, data=tiny.graded_records(8), out=report)
    exported = selfknow.export(model=checkpoint, out=tmp_path / "a")
    card = card_of(selfknow.export(model=exported, out=tmp_path / "b", metrics=report))
    assert "questions of 8 of its rows" in card.text and "separate evaluation" not in card.text
    assert "overlaps the training data" in card.data.eval_results[0].dataset_name
    other = untrained(backbone, tmp_path / "other")
    with pytest.raises(SelfKnowError, match="another head"):
        selfknow.export(model=other, out=tmp_path / "c", metrics=report)


def test_a_moved_backbone_is_found_as_the_card_says(export_of, backbone, tmp_path, run_example):
    moved = edited(export_of("qwen3", True), tmp_path / "moved", backbone={"id": "/gone"})
    assert "pass `backbone=PATH`" in card_of(moved).text
    card = (moved / "README.md").read_text().replace('"my-export"', '"moved"')
    card = card.replace("code=True)", f"code=True, backbone={str(backbone)!r})")
    (moved / "README.md").write_text(card)
    assert_like_ask(run_example(moved), export_of("qwen3", True))


def test_a_stored_test_is_plotted_and_hub_data_is_linked(checkpoint, tmp_path):
    test = config_of(checkpoint)["selfknow"]["results"]["held_out"] | {"auroc": None, "data": "a/b"}
    results = {"test": test, "data": "acme/quiz, mine.jsonl", "grader": "the judge /models/big"}
    source = edited(checkpoint, tmp_path / "source", results=results)
    out = selfknow.export(model=source, out=tmp_path / "out")
    assert card_of(out).data.datasets == ["acme/quiz"]
    assert "Reliability on the test rows" in card_of(out).text
    assert ("test", "roc_auc") not in figures_of(out)
    assert config_of(out)["selfknow"]["results"]["grader"] == "the judge big"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read the metrics"),
        ("{", "not a metrics.json"),
        ("[]", "not a metrics.json"),
        ('{"format_version": 99}', "newer format version"),
        (json.dumps(summary_of("mean_entropy")), "no results for a head"),
    ],
    ids=["absent", "cut", "list", "newer", "baselines"],
)
def test_bad_metrics(content, message, checkpoint, tmp_path):
    if content:
        (tmp_path / "metrics.json").write_text(content)
    with pytest.raises(SelfKnowError, match=message):
        selfknow.export(model=checkpoint, out=tmp_path / "out", metrics=tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)>.csv",
        "![a](b) [c](d) **e** _f_ `g` ~~h~~ &amp; i\\.csv",
        "a | b\n\n# c\n---\n<!-- to here -->",
    ],
)
def test_users_text_stays_text(text, updated, checkpoint, tmp_path):
    def page(source, **changes):
        folder = edited(source, tmp_path / "source", **changes)
        config = config_of(folder)
        if not config["selfknow"]["tuned"]:
            trivia = config["selfknow"]["tasks"]["trivia"]
            config["selfknow"]["certificate"] = counts | {"tasks": {"open-book trivia": trivia}}
        (folder / "config.json").write_text(json.dumps(config))
        card = card_of(selfknow.export(model=folder, out=tmp_path / "out"))
        shutil.rmtree(folder)
        assert "<" not in card.data.to_yaml()
        rendered = MarkdownIt().enable(["table", "strikethrough"]).render(card.text)
        return BeautifulSoup(rendered, "html.parser")

    def shown(soup):
        return " ".join(soup.text.split()).count(" ".join(text.split()))

    named = {"data": text, "grader": text}
    counts = {"threshold": 0.5, "max_error": 0.2, "confidence": 0.9, **named}
    counts |= {"questions": 9, "answered": 5, "wrong": 0}
    test = config_of(checkpoint)["selfknow"]["results"]["held_out"] | {"data": text}
    head = page(checkpoint, results=named | {"test": test})
    assert (shown(head), len(head("img")), head("a")) == (5, 1, [])
    assert "holds for open-book trivia questions" in head.text
    stage = config_of(updated)["selfknow"]["tuned"]["training"]["fgpo"] | named
    assert shown(page(updated, tuned={"training": {"fgpo": stage}})) == 2


def test_a_backbones_name_stays_text(backbone, tmp_path):
    name = "`<b>x`*y*"
    source = untrained(shutil.copytree(backbone, tmp_path / name), tmp_path / "new")
    card = card_of(selfknow.export(model=source, out=tmp_path / "out"))
    page = BeautifulSoup(MarkdownIt().render(card.text), "html.parser")
    assert (page.text.count(name), page("b")) == (3, [])


def test_a_data_set_is_linked_whatever_part_of_it_was_used(checkpoint, tmp_path):
    results = {"data": "a/b@train, c/d:main@test[:5%], hf:e/f, a/b@test, mine@home.csv"}
    source = edited(checkpoint, tmp_path / "source", results=results)
    out = selfknow.export(model=source, out=tmp_path / "out", light=True)
    assert card_of(out).data.datasets == ["a/b", "c/d", "e/f"]


def test_paths_are_cut_and_hub_ids_are_not():
    text = r"a/b, /home/me/my data/x.jsonl, ~/y, ../z/w, C:\Users\me\v, right / wrong"
    assert without_paths(text) == "a/b, x.jsonl, y, w, v, right / wrong"
