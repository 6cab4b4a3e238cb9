import json

import pytest
import tiny

import selfknow
from selfknow.fok.stages import fgpo
from selfknow.modeling.adapters import read_deltas
from selfknow.train.validation import hold_out


@pytest.mark.parametrize(
    ("count", "share", "held"), [(89, 0.1, 0), (90, 0.1, 30), (500, 0.1, 50), (500, 0, 0)]
)
def test_questions_are_held_out_only_where_enough_remain(count, share, held):
    fitted, validation = hold_out(range(count), share, 0)
    assert len(validation) == held and sorted(fitted + validation) == list(range(count))


@pytest.mark.parametrize("gain", [1, -1])
def test_a_stage_that_makes_the_model_worse_is_undone_and_says_so(
    shallow, tmp_path, monkeypatch, gain
):
    checks = []

    def rewards(rows):
        if len(rows) < 32:
            return [(len(row.record["response"]), False) for row in rows]
        checks.append(gain * len(checks))
        return [(checks[-1], True)] * len(rows)

    monkeypatch.setattr(fgpo, "FokReward", lambda *_: rewards)
    settings = tiny.fok_settings(data=tiny.questions(32), probe=False)
    out = selfknow.fok.run(model=shallow, out=tmp_path / "out", **settings)
    found = json.loads((out / "metrics.json").read_text())["run"]["training"]["fgpo"]["validation"]
    assert (found["before"], found["after"], found["kept"]) == (0, gain, gain > 0)

    last = max((out / "adapters").iterdir())
    assert any(delta.up.any() for delta in read_deltas(last).values()) == (gain > 0)
    card = selfknow.export(model=out, out=tmp_path / "export") / "README.md"
    for page in (card, out / "report.html"):
        assert ("stays as it was" in page.read_text()) == (gain < 0)
