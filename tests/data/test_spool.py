import copy
import json
import sys
import tracemalloc

import pytest
import tiny

import selfknow
from selfknow import SelfKnowError
from selfknow.cli.main import main
from selfknow.data.spool import Spool


def test_a_kept_record_behaves_as_the_dict_does():
    plain = {"b": [1] * 100, 0: "\ud800" * 100, "a": 7, "hook": lambda: 0}
    kept = Spool().keep(plain)
    twin = kept.copy()
    for record in (plain, kept):
        record.update(b="new", c=(1, 2))
        record["a"] = record.pop("a") + 1
    assert list(kept.items()) == list(plain.items())
    assert (twin["b"], "c" in twin, len(twin)) == ([1] * 100, False, 4)
    assert type(copy.deepcopy(kept)) is type(kept | {}) is type({} | kept) is dict
    assert kept | {} == {} | kept == plain


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_named(monkeypatch):
    with open("/dev/full", "r+b", buffering=0) as full:
        monkeypatch.setattr(Spool, "_file", full)
        with pytest.raises(SelfKnowError, match=r"No space.*TMPDIR"):
            Spool().keep({"response": "so " * 100})


def test_the_command_line_writes_what_the_functions_return(checkpoint, tmp_path):
    data = tiny.write_jsonl(tmp_path / "data.jsonl", tiny.questions(3) + tiny.graded_records(2))
    grader = {"grader": f"{tiny.__file__}:coin_grader"}
    for command, settings in [
        ("generate", {"model": checkpoint, "samples": 2, "max_new_tokens": 3}),
        ("score", {"model": checkpoint}),
        ("grade", grader),
    ]:
        returned = getattr(selfknow, command)(data=data, **settings)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        out = tmp_path / f"{command}.jsonl"
        assert main([command, f"--data={data}", f"--out={out}", *flags]) == 0
        assert all(type(record) is dict for record in returned)
        stamped = (record | {"format_version": 1} for record in returned)
        assert out.read_text() == "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in stamped)
        data = out


@pytest.mark.parametrize("out", ["data.jsonl", "out.jsonl", "out.csv"])
def test_grading_holds_a_small_part_of_the_file(tmp_path, out):
    rows = [row | {"notes": "so " * 30_000} for row in tiny.graded_records(100)]
    data = tiny.write_jsonl(tmp_path / "data.jsonl", rows)
    selfknow.grade(data=data, limit=1)  # for what it imports
    tracemalloc.start()
    try:
        assert main(["grade", f"--data={data}", f"--out={tmp_path / out}"]) == 0
        assert tracemalloc.get_traced_memory()[1] < data.stat().st_size / 2
    finally:
        tracemalloc.stop()
