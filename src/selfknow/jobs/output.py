"""The file that a command writes its records to, with its run file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from selfknow.data.in_place import LossError, as_stored, check_nothing_lost
from selfknow.data.readers import local_paths
from selfknow.data.readers.files import folder_files
from selfknow.data.records import Record
from selfknow.data.writers import check_format, encode_records
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.jobs.files import (
    back_up,
    check_writable,
    file_digest,
    free_name,
    is_stream,
    real_path,
    replacing,
    write_whole,
)
from selfknow.jobs.folders import edited, not_ours, other_command
from selfknow.jobs.options import DataOptions
from selfknow.jobs.run_file import encode_run, is_unedited, load_run, read_run, run_path


class Output:
    """Made before the data is read, it refuses a place where something could be lost.

    Args:
        out: A file, a stream, or None, to which nothing is written.
        inputs: The local files and folders that the command reads.
        in_place: Whether `out` may be the one input. `check_keeps` must then be called.

    Attributes:
        file: `out`, unless it is a stream.
    """

    def __init__(
        self, out: Any, command: str, inputs: Sequence[Path] = (), *, in_place: bool = False
    ) -> None:
        self._out = None if out is None else Path(out).expanduser()
        self._command, self._input_digest = command, None
        self.file = None if self._out is None or is_stream(self._out) else self._out
        if self._out is not None:
            if self._out.is_dir():
                raise SelfKnowError(f"{out} is a folder. Give --out the name of a file to write.")
            check_format(self._out)
        if self.file is None:
            return
        target = real_path(self.file)
        if target.suffix.lower() not in ("", self.file.suffix.lower()):
            raise SelfKnowError(f"{out} is a link to {target}, whose extension differs.")
        check_writable(self.file)
        check_writable(run_path(self.file))
        if source := next((source for source in inputs if _reads(source, target)), None):
            if not in_place or len(inputs) > 1 or source.is_dir():
                raise SelfKnowError(
                    f"Writing {out} would replace the input {source}, or a part of it. Choose "
                    "another --out."
                )
            self._input_digest = file_digest(target)
        self._check(self.file)

    @classmethod
    def of(cls, options: DataOptions, command: str) -> Output:
        """The --out of a command that adds to the rows of --data, and so may work in place."""
        inputs = local_paths(options.required("data"), options.columns)
        return cls(options.out, command, inputs, in_place=True)

    def check_keeps(self, records: Sequence[Record]) -> None:
        """Refuse to work in place unless these records hold all that the file does."""
        if self.file and self._input_digest:
            try:
                check_nothing_lost(self.file, records)
            except LossError as loss:
                raise SelfKnowError(
                    f"{self.file} is the input too, and {loss}. Choose another --out."
                ) from None

    def write(self, records: Sequence[Record], run: dict[str, Any]) -> None:
        """If that fails, the records are saved beside it as JSON lines, where they can be."""
        if self._out is None or processes.rank() > 0:
            return
        if self.file is None:
            with self._out.open("ab") as stream:  # "wb" would empty a file behind `>>`
                stream.writelines(encode_records(records, self._out))
            return
        try:
            self._write(self.file, records, run)
        except SelfKnowError as error:
            spare = free_name(self.file, ".rescued.jsonl")
            try:
                Output(spare, self._command)._write(spare, records, run)
            except SelfKnowError:
                raise error from None
            raise SelfKnowError(f"{error} The records are saved in {spare}.") from error

    def _write(self, file: Path, records: Sequence[Record], run: dict[str, Any]) -> None:
        with replacing(file) as draft:
            self._check(file)  # the user may have been there in the meantime
            before, earlier = file_digest(file), load_run(run_path(file))
            command: str | None = self._command
            rows: Iterable[Record] = records
            if self._input_digest:  # a file that holds others' work too is no command's own
                own = earlier.get("command") == command and _is_untouched(earlier, before)
                command = command if own else None
                rows, run = as_stored(file, records), read_run(file) | run
            with draft.open("wb") as binary:
                binary.writelines(encode_records(rows, file))
            if earlier and "sha256" not in earlier and not self._input_digest:
                back_up(file)
                back_up(run_path(file))
                before = None
            # The run file goes first and knows both digests, so a kill here leaves the file ours.
            stamps = {"command": command, "sha256": file_digest(draft), "replaces": before}
            write_whole(run_path(file), [encode_run(run, records, stamps)])

    def _check(self, file: Path) -> None:
        beside, digest = run_path(file), file_digest(file)
        try:
            run = load_run(beside)
        except SelfKnowError as error:
            raise SelfKnowError(f"Writing {file} would replace its run file. {error}") from error
        if self._input_digest:
            if digest != self._input_digest:
                raise SelfKnowError(f"{file} changed during the run, and is left as it is.")
        elif run and "sha256" not in run:  # from release 0.1.0, and so kept as a backup
            return
        elif run and not is_unedited(run):
            raise edited(beside)
        elif digest and file.stat().st_size:
            if not run.get("command"):
                raise not_ours(file)
            if not _is_untouched(run, digest):
                raise edited(file)
            if run["command"] != self._command:
                raise other_command(file, run["command"], self._command)


def _is_untouched(run: dict[str, Any], digest: str | None) -> bool:
    return is_unedited(run) and digest in (run.get("sha256"), run.get("replaces"))


def _reads(source: Path, target: Path) -> bool:
    """Whether reading the file or folder `source` reads `target`, under any of its names."""
    if not target.is_file():
        return False
    files = [source]
    if source.is_dir():
        files = list(source.rglob("*"))
        with suppress(SelfKnowError):
            files = folder_files(source)
    return any(file.is_file() and file.samefile(target) for file in files)
