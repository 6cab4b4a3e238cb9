"""Dicts whose values lie in a temporary database, so that a corpus need not fit in memory."""

from __future__ import annotations

import pickle
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Mapping, MutableMapping
from itertools import count
from typing import Any, cast

from selfknow.data.records import Record
from selfknow.errors import SelfKnowError


class Spool:
    """SQLite holds its first 2 MB in memory, and the rest in a file that not even a kill leaves."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._lock = threading.Lock()  # graders run in threads
        self.numbers = count()
        self.unpicklable: list[Any] = []
        weakref.finalize(self, self._database.close)
        self.query("CREATE TABLE entries (dict, key, value, UNIQUE (dict, key))")

    def keep(self, record: Mapping[str, Any]) -> Record:
        """A copy of the record that serves in its place."""
        kept = SpooledDict(self)
        kept.update(record)
        return cast(Record, kept)

    def query(self, sql: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(sql, values).fetchall()
        except sqlite3.OperationalError as error:
            raise SelfKnowError(
                f"Cannot keep the records in a temporary file ({error}). If the disk is full, free "
                "some space, or set TMPDIR to a folder on another."
            ) from error


class SpooledDict(MutableMapping[str, Any]):
    """Each read gives a fresh copy of the value, so change a value by assigning to its key."""

    __slots__ = ("_number", "_spool")

    def __init__(self, spool: Spool) -> None:
        self._spool, self._number = spool, next(spool.numbers)

    def __getitem__(self, key: str) -> Any:
        for (value,) in self._at("SELECT value FROM entries WHERE dict = ? AND key = ?", key):
            return self._spool.unpicklable[value] if type(value) is int else pickle.loads(value)
        raise KeyError(key)

    def __setitem__(self, key: str, value: Any) -> None:
        try:
            stored: bytes | int = pickle.dumps(value)
        except Exception:  # rows given in Python may carry anything along
            stored = len(self._spool.unpicklable)
            self._spool.unpicklable.append(value)
        upsert = "ON CONFLICT (dict, key) DO UPDATE SET value = excluded.value"
        self._at(f"INSERT INTO entries VALUES (?, ?, ?) {upsert}", key, stored)

    def __delitem__(self, key: str) -> None:
        self._at("DELETE FROM entries WHERE dict = ? AND key = ?", key)

    def __iter__(self) -> Iterator[str]:
        sql = "SELECT key FROM entries WHERE dict = ? ORDER BY rowid"
        return (k.decode(errors="surrogatepass") for (k,) in self._spool.query(sql, self._number))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __or__(self, other: Mapping[str, Any]) -> Record:
        return {**self, **other}

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy, as a user's grader gets, is a plain dict."""
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))

    def copy(self) -> Record:
        return self._spool.keep(self)

    def _at(self, sql: str, key: str, *more: Any) -> list[Any]:
        return self._spool.query(sql, self._number, str(key).encode(errors="surrogatepass"), *more)
