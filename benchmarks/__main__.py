"""Speed and memory, as ratios measured in one run: `python -m benchmarks [PART ...]`."""

import argparse

import torch

from benchmarks import kernels, memory, models, paged, streaming
from benchmarks.timing import describe

PARTS = {"kernels": kernels.run, "score": models.score, "gnosis": models.gnosis, "ask": models.ask}
PARTS |= {"head": streaming.head, "stream": streaming.stream, "sentences": streaming.sentences}
PARTS |= {"paged": paged.run}
PARTS |= {"fitting": memory.fitting, "records": memory.records, "loading": memory.loading}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; some download a model")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"unknown part {unknown.pop()}")
print(describe(arguments.device))
for part in arguments.parts or PARTS:
    PARTS[part](torch.device(arguments.device), arguments.quick)
