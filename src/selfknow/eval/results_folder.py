"""The folder of an evaluation's results. It may hold other files, which are left alone."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from selfknow.data.readers import local_paths
from selfknow.data.records import Record
from selfknow.data.writers import encode_records
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.jobs.files import back_up, check_writable
from selfknow.jobs.folders import check_untouched, write_files
from selfknow.jobs.manifest import MANIFEST, Manifest, read_manifest
from selfknow.jobs.options import DataOptions

SCORED, METRICS, REPORT = _NAMES = "scored.jsonl", "metrics.json", "report.html"


def result_files(
    results: Mapping[str, Any], records: Sequence[Record], page: str
) -> dict[str, bytes]:
    return {
        METRICS: (json.dumps(results, indent=1, allow_nan=False) + "\n").encode(),
        SCORED: b"".join(encode_records(records, SCORED)),
        REPORT: page.encode(errors="backslashreplace"),
    }


def read_results(folder: Path) -> dict[str, Any]:
    return json.loads((folder / METRICS).read_bytes())


def check_results_folder(options: DataOptions, command: str, inputs: Sequence[Any]) -> None:
    """Refuse an --out where the results would land on a model, an input or a user's file."""
    if options.out is None:
        return
    out = Path(options.out).expanduser()
    if out.exists() and not out.is_dir():
        raise SelfKnowError(f"{options.out} is a file. Give --out a folder for the results.")
    if (out / "config.json").exists():
        raise SelfKnowError(f"{options.out} holds a model. Give --out a folder of its own.")
    targets = [out / name for name in _NAMES]
    for target in targets:
        check_writable(target)
        if target.is_dir():
            raise SelfKnowError(f"{target} is a folder, and a result of that name must be written.")
    for source in (path for data in inputs for path in local_paths(data, options.columns)):
        if any(place.exists() and place.samefile(source) for place in (out, *targets)):
            raise SelfKnowError(
                f"The results in {options.out} would overwrite or join the input {source}. "
                "Choose another --out."
            )
    _check_own(out, command)


def write_results(out: Any, command: str, files: Mapping[str, bytes]) -> None:
    if out is None or processes.rank() > 0:
        return
    folder = Path(out).expanduser()

    def make_room() -> None:
        for name in _check_own(folder, command):  # the user may have been there in the meantime
            back_up(folder / name)

    write_files(folder, files, read_manifest(folder) or Manifest(sorted(files), command), make_room)


def _check_own(folder: Path, command: str) -> Sequence[str]:
    """Refuse what is not ours. Returns the files that are ours but have no digests."""
    manifest = read_manifest(folder)
    if manifest is None and _author(folder / METRICS) == command:
        return _NAMES
    if manifest and not manifest.command:
        raise SelfKnowError(f"{folder / MANIFEST} is a checkpoint's. Choose another --out.")
    check_untouched(folder, command, manifest or Manifest([]), _NAMES)
    return ()


def _author(metrics: Path) -> str | None:
    """The command that writes a metrics.json like this one."""
    try:
        stored = json.loads(metrics.read_bytes())
        if stored.keys() >= {"format_version", "run", "kind", "sets"}:
            return f"{stored['kind']} evaluate"
        return "evaluate" if stored.keys() >= {"format_version", "run", "methods"} else None
    except (OSError, ValueError, AttributeError):
        return None
