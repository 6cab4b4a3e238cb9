"""The programs of docs/clients.md, with the real packages."""

import re
from pathlib import Path

import pytest
import tiny

PAGE = (Path(__file__).parents[2] / "docs" / "clients.md").read_text()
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
