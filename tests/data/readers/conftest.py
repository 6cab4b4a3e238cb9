import json
import re
import shlex

import pytest

from selfknow.data.readers import read_records
from selfknow.errors import SelfKnowError


@pytest.fixture
def read(tmp_path):
    """Reads a file of this content: bytes, text, or a value to store as JSON."""

    def read(content, name="t.csv", **options):
        if not isinstance(content, str | bytes):
            content, name = json.dumps(content), "t.json"
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_records(tmp_path / name, **options)

    return read


@pytest.fixture
def offers():
    """Expects a refusal, and gives the gold that results from each flag that its message offers."""

    def offers(reader, source, message):
        with pytest.raises(SelfKnowError, match=message) as refusal:
            reader(source)
        found = {}
        for quoted in re.findall(r"--columns ('[^']+'|\w+=\w+)", str(refusal.value)):
            (columns,) = shlex.split(quoted)
            try:
                found[columns] = [record["answers"] for record in reader(source, columns=columns)]
            except SelfKnowError:
                found[columns] = None
        return found

    return offers
