"""The manual's examples. The starter stands in for any shipped head, and tiny models for others."""

import re
import shlex
import shutil
from pathlib import Path

import pandas
import pytest
import tiny

import selfknow
from selfknow.answering import asking
from selfknow.cli import parser
from selfknow.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
RECIPES = sorted(ROOT.glob("recipes/*.yaml")) + sorted(ROOT.glob("recipes/[!a]*/*.yaml"))
# These need a server or the Hub, or minutes of training. Tests of their own run them.
ELSEWHERE = re.compile(
    r"endpoint|--engine|--judge|selfknow (serve|push|fok|rlmf)|--baselines|127\.0\.0\.1|recipes/"
    r"|selfknow train (?!.*--data)|logs\.jsonl|sheet\.xlsx"
)
OTHER_MODEL = re.compile(r"Qwen/[\w.-]+|HuggingFaceTB/SmolLM2-135M-Instruct")
SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("360M", "1.7B"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(text):
    """The arguments of each selfknow command in a script."""
    found = re.findall(r"(?:^|&& |-m )selfknow (.*)", re.sub(r"\\\n#?", " ", text), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


@pytest.fixture(scope="module")
def starter():
    return selfknow.load(device="cpu", dtype="float32")  # the figures shown are of float32


@pytest.fixture
def desk(tmp_path, monkeypatch, backbone, checkpoint, updated, starter):
    """A folder with all that the examples name. Gives a function that fits an example to it."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(checkpoint, "my-head")
    shutil.copytree(updated, "taught")
    shutil.copytree(ROOT / "tests/release/stored/v1", ".", dirs_exist_ok=True)
    Path("rlmf").rename("candid")
    tiny.write_jsonl(Path("questions.jsonl"), tiny.graded_records(24))
    for seed, name in enumerate(("test", "held-out", "answers", "other-answers", "graded"), 1):
        tiny.write_jsonl(Path(f"{name}.jsonl"), tiny.graded_records(24, seed))
    for name in ("questions", "held-out", "test"):
        rows = pandas.read_json(f"{name}.jsonl", lines=True)
        rows[["question", "response", "correct"]].to_csv(f"{name}.csv", index=False)
    Path("sums.csv").write_text("question,answer,response\n2+2?,4,4\n")
    Path("my_grader.py").write_text(blocks("docs/grading.md", "python")[0])
    Path("quick.yaml").write_text("head_settings: {parameters: 20000}")

    def load(model=None, **settings):  # the starter is loaded once, and its larger sibling never
        shipped = model is None or model.startswith("HuggingFaceTB/")
        return starter if shipped else asking.load(model, **settings)

    monkeypatch.setattr(selfknow, "load", load, raising=False)

    def fit(text):
        text = OTHER_MODEL.sub(str(backbone), text).replace("path/or/hub-id", "full")
        text = text.replace(LARGE, SMALL).replace("max_new_tokens=2048", "max_new_tokens=4")
        return re.sub(r"(max.error[= ])0\.\d+", r"\g<1>0.95", text)

    return fit


def runnable(page):
    """A page's commands, and its programs."""
    lines = [shlex.join(["selfknow", *line]) for line in commands("".join(blocks(page, "bash")))]
    programs = [text for text in blocks(page, "python") if "me/my-head" not in text]
    return [[text for text in texts if not ELSEWHERE.search(text)] for texts in (lines, programs)]


@pytest.mark.parametrize("page", [p for p in PAGES if p != "docs/results.md" and any(runnable(p))])
def test_a_pages_examples_run(page, desk, capsys):
    lines, programs = runnable(page)
    unread = {path.name for path in Path().glob("*.jsonl")}
    for arguments in commands(desk("\n".join(lines))):
        for name in filter(unread.__contains__, arguments):
            unread.remove(name)
            if arguments[arguments.index(name) - 1] == "--out":  # this page makes its own
                Path(name).unlink()
        assert main([*arguments, "--config", "quick.yaml"]) == 0, capsys.readouterr().err
    for program in programs:
        capsys.readouterr()
        exec(desk(program), {})
        if re.search(r"print\(.*(p_correct|p_answerable|score)", program):
            assert re.search(r"\b0\.\d+", capsys.readouterr().out)


def test_the_readmes_first_command_prints_what_it_shows(desk, capsys):
    assert main(commands(blocks("README.md", "bash")[0])[0]) == 0
    assert capsys.readouterr().out == blocks("README.md", "text")[0]


def test_every_command_and_recipe_has_only_flags_and_keys_that_exist():
    scripts = [script for page in PAGES for script in blocks(page, "bash")]
    scripts += [re.sub(r"(?m)^#  +", "", recipe.read_text()) for recipe in RECIPES]
    asked = [arguments for script in scripts for arguments in commands(script)]
    assert len(asked) > 30
    for arguments in asked:
        config = parser.parse(arguments)["config"]
        assert config is None or ROOT / config in RECIPES
    read = selfknow.jobs.options.read_recipe
    assert [recipe.name for recipe in RECIPES if not read(recipe).get("model")] == ["general.yaml"]


def test_every_link_leads_somewhere():
    def anchors(path):
        titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in map(ROOT.joinpath, PAGES):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, anchor)
