"""Dicts whose long values lie in a temporary file, so that a corpus need not fit in memory."""

import os
import pickle
import threading
import weakref
from collections import UserDict
from collections.abc import Mapping
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, cast

from selfknow.data.records import Record
from selfknow.errors import SelfKnowError

_SHORT = 128  # bytes, about what it takes to note a value's place
_ON_DISK = "/var/tmp"  # where /tmp may be memory


class _Place(NamedTuple):
    start: int
    size: int


class Spool:
    """A nameless file, which not even a kill leaves behind."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # graders run in threads

    def keep(self, record: Mapping[str, Any]) -> Record:
        """A copy of the record that serves in its place."""
        return cast(Record, SpooledDict(self, record))

    def store(self, value: Any) -> Any:
        """What `load` needs to give the value back."""
        try:
            rest = pickle.dumps(value)
        except Exception:  # rows given in Python may carry anything along
            return value
        if len(rest) <= _SHORT:
            return value
        try:
            with self._lock:
                place = _Place(self._file.seek(0, os.SEEK_END), len(rest))
                while rest:
                    rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise SelfKnowError(
                f"Cannot keep the records in a temporary file: {error.strerror}. Free some space, "
                "or set TMPDIR to a folder on another disk."
            ) from error
        return place

    def load(self, stored: Any) -> Any:
        if type(stored) is not _Place:
            return stored
        with self._lock:
            self._file.seek(stored.start)
            return pickle.loads(self._file.read(stored.size))

    @cached_property
    def _file(self) -> IO[bytes]:
        ours = "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK)
        file = TemporaryFile(buffering=0, dir=_ON_DISK if ours else None)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class SpooledDict(UserDict[str, Any]):
    """A read may give a fresh copy of the value, so change a value by assigning to its key."""

    def __init__(self, spool: Spool, values: Mapping[str, Any] | None = None) -> None:
        self._spool = spool
        super().__init__(values)

    def __getitem__(self, key: str) -> Any:
        return self._spool.load(self.data[key])

    def __setitem__(self, key: str, value: Any) -> None:
        self.data[key] = self._spool.store(value)

    def __or__(self, other: Any) -> Any:
        return {**self, **other}

    def __ror__(self, other: Any) -> Any:
        return {**other, **self}

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy, as a user's grader gets, is a plain dict."""
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))

    def copy(self) -> Any:
        return self.__copy__()  # which shares the places, where UserDict's would write anew
