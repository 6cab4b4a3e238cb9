"""The errors that a user can mend. The command line prints them and exits with status 2."""

from typing import Any


class SelfKnowError(ValueError):
    """Bad input, settings or files. The message names the cause and, if there is one, the cure.

    Attributes:
        outcome: What `calibrate` found, if it could certify no threshold. `best_reachable` and
            `questions_needed` there are each None if there is none.
    """

    outcome: dict[str, Any] | None = None


class MissingPackageError(SelfKnowError, ImportError):
    """An optional package is needed and is not installed."""

    def __init__(self, package: str, purpose: str, flags: str = "") -> None:
        command = f"pip install {package} {flags}".strip()
        super().__init__(f"{purpose} needs the package {package}: run `{command}`.")
