import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_benchmarks_that_the_manual_names_are_found_here():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    names = sorted(set(re.findall(r"-m (benchmarks\.\w+)", manual)))
    code = f"from importlib.util import find_spec\nfor n in {names}: print(find_spec(n).origin)"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).splitlines()
    assert {Path(path).resolve().parent for path in found} == {ROOT.resolve() / "benchmarks"}
