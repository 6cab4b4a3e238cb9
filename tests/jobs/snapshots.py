"""Checking that a refusal leaves everything as it was."""

from contextlib import contextmanager

import pytest

from selfknow import SelfKnowError


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def refused(folder, cause):
    before = contents(folder)
    with pytest.raises(SelfKnowError, match=cause):
        yield
    assert contents(folder) == before
