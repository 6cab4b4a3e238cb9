"""Compare columns' names, however they are styled."""

import unicodedata
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=4096, typed=True)
def canonical(name: Any) -> str:
    """A column's name without regard to case or spacing: " Finish reason" is "finish_reason"."""
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("-", " ").split())
