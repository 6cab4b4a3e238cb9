"""The Python examples of the README and of docs/models.md, run on the starter model."""

import re
from pathlib import Path

import pytest

from selfknow.cli.main import main

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/models.md"])
def test_examples_print_probabilities(page, capsys):
    examples = blocks(page, "python")
    assert examples
    for example in examples:
        exec(example, {})
        assert re.search(r"\b0\.\d+", capsys.readouterr().out)


def test_the_readmes_first_command_prints_what_it_shows(capsys):
    question = re.search(r'selfknow ask "(.*)"', blocks("README.md", "bash")[0])[1]
    assert main(["ask", question, "--device", "cpu"]) == 0
    assert capsys.readouterr().out == blocks("README.md", "text")[0]
