"""Text as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252."""

import codecs
import logging
from pathlib import Path

from selfknow.errors import SelfKnowError

log = logging.getLogger("selfknow")
_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode(
    raw: bytes, path: Path | str, encoding: str | None = None, remedy: str = "use --encoding"
) -> str:
    """The text of the file `path`. Guessing among more encodings would misread many in silence."""
    from bs4 import UnicodeDammit

    if encoding:
        try:
            return raw.decode(encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise SelfKnowError(f"{path} is not {encoding} text. Check --encoding.") from error
    if raw in _EMPTY:
        return ""
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"])
    if decoded.original_encoding == "windows-1252":
        log.warning(
            "%s is not UTF-8, and was read as Windows-1252. If that is wrong, %s.", path, remedy
        )
    elif not (decoded.original_encoding or "").startswith("utf"):
        advice = remedy[0].upper() + remedy[1:]
        raise SelfKnowError(f"{path} is not UTF-8, UTF-16 or Windows-1252. {advice}.")
    return decoded.unicode_markup or ""
