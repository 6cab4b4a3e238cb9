"""The errors that a user can mend. The command line prints them and exits with status 2."""


class SelfKnowError(ValueError):
    """Bad input, settings or files. The message names the cause and, if there is one, the cure."""


class MissingPackageError(SelfKnowError, ImportError):
    """An optional package is needed and is not installed."""

    def __init__(self, package: str, purpose: str) -> None:
        super().__init__(f"{purpose} needs the package {package}: run `pip install {package}`.")
