"""The programs of the docs that call a server, with the real packages."""

import re
import shlex
from pathlib import Path

import pytest
import tiny

from selfknow.cli.parser import build_parser

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "clients.md").read_text()
PROGRAMS = dict(re.findall(r"## (\w+).*?```python\n(.*?)```", PAGE, re.DOTALL))


@pytest.mark.parametrize("client", ["OpenAI", "LangChain", "LlamaIndex", "LiteLLM"])
def test_the_score_reaches_the_caller_whole_and_streamed(start, client, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or it fetches a price list
    served, printed = start(threshold=1), []
    tiny.dictate(monkeypatch, served.answerer.runner.tokenizer, "The answer is red.")
    program = PROGRAMS[client].replace("http://127.0.0.1:8000", served.url)
    exec(program, {"print": lambda *values: printed.append(values)})
    p_correct = served.chat("Who wrote Dracula?").choices[0].p_correct
    assert printed == [(pytest.approx(p_correct, abs=1e-4), "abstain")] * 2


def test_the_guide_to_serving(start, capsys):
    guide = (DOCS / "guides" / "serve.md").read_text()
    flags = vars(
        build_parser().parse_args(shlex.split(re.search(r"selfknow (serve .*)", guide)[1]))
    )
    given = {name: flags[name] for name in ("threshold", "on_abstain", "abstain_message")}
    served = start(**given)
    for program in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(program.replace("http://127.0.0.1:8000", served.url), {})
    reply, metrics = capsys.readouterr().out.split("\n", 1)
    assert reply.startswith(given["abstain_message"]) and "selfknow_unfamiliar_ratio" in metrics
