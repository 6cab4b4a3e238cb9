"""The commands as Python functions: their keywords, for a program and for its type checker."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mypy import api as mypy

import selfknow
from selfknow import SelfKnowError
from selfknow.train.lora import StageConfig

ROOT = Path(__file__).parents[1]
PROGRAM = """\
from pathlib import Path
import selfknow

rows = selfknow.grade(data=[{"question": "Why?"}], grader=lambda row: bool(row["response"]))
folder: Path = selfknow.fit(data=["a.csv", Path("b.csv"), {"path": "c.csv"}], config="r.yaml")
selfknow.evaluate(model=folder, data=rows, baselines=["probe"], columns={"question": "Frage"})
selfknow.fok.run(data="a.csv", out=folder, op_sft={"rank": 8}, thinking=True)
selfknow.fit(epocs=3)  # call-arg
selfknow.fit(epochs="3")  # arg-type
selfknow.grade(data=5)  # arg-type
selfknow.generate(task="poetry")  # arg-type
selfknow.grade("a.csv")  # call-arg
selfknow.fok.run(regrade=True)  # call-arg
selfknow.rlmf.run(thinking=True)  # call-arg
url: int = selfknow.push(out="me/head")  # assignment
"""


def test_a_type_checker_finds_a_programs_mistakes_and_none_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(ROOT / "src"))
    Path("program.py").write_text(PROGRAM)
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for i, text in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)):
            if "selfknow." in text:
                Path(f"{page.stem}_{i}.py").write_text(f"import selfknow\n{text}")
    # Other packages are not read, which would take a minute.
    flags = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    report, _, _ = mypy.run([*flags, "--config-file=", "."])
    found = re.findall(r"(?m)^(\S+:\d+): error: .*\[([\w-]+)\]$", report)
    marked = [(n, line.partition("  # ")[2]) for n, line in enumerate(PROGRAM.split("\n"), 1)]
    assert found == [(f"program.py:{n}", code) for n, code in marked if code], report


def test_help_shows_a_commands_own_keywords():
    keywords = inspect.signature(selfknow.rlmf.run).parameters
    assert keywords["batch_size"].default == 64 and keywords["limit"].annotation == int | None
    assert "config" in keywords and "thinking" not in keywords


def test_a_positional_argument_is_refused():
    with pytest.raises(TypeError, match=r"keywords only, as in grade\(data="):
        selfknow.grade("answers.jsonl")


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"epocs": 3}, "Try 'epochs'"),
        ({"epochs": "many"}, "must be a number"),
        ({"out": 5}, "out must be of type str"),
        ({"task": "poetry"}, "one of trivia, math, choice"),
        ({"head_settings": "small"}, "of type Mapping"),
    ],
)
def test_a_bad_keyword_is_named(keywords, cause):
    with pytest.raises(SelfKnowError, match=cause):
        selfknow.fit(**keywords)


def test_a_recipe_may_hold_any_commands_keys_but_no_stages(tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("port: 8001\ndata: [{question: Why, answers: So, response: So}]")
    script = "import sys, selfknow; assert selfknow.grade(config=sys.argv[1])[0]['correct']"
    subprocess.run([sys.executable, "-c", script, recipe], check=True)

    recipe.write_text(f"{StageConfig.settings()[0].name}: 8")
    with pytest.raises(SelfKnowError, match="unknown setting 'rank'"):
        selfknow.grade(config=recipe)
