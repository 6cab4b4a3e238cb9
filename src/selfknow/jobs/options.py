"""Declare a command's settings. A field is at once a flag, a recipe key and a Python keyword."""

import difflib
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import Field, InitVar, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, ParamSpec, Self, TypeVar

from selfknow.data.records import TASKS
from selfknow.errors import SelfKnowError

SAVE_SECONDS = 300.0
PathLike = str | os.PathLike[str]
_P = ParamSpec("_P")
_O = TypeVar("_O", bound="Options")
_R = TypeVar("_R")


def option(
    help: str,
    default: Any = None,
    *,
    kind: type | None = None,
    choices: tuple[str, ...] | None = None,
    least: float | None = None,
    most: float | None = None,
    many: bool = False,
    repeat: bool = False,
    flag: bool = True,
) -> Any:
    """Declare a setting. `kind` is checked if given, or implied by the default."""
    kind = kind or (None if default is None else type(default))
    details = {
        "kind": kind,
        "choices": choices,
        "least": least,
        "most": most,
        "many": many,
        "repeat": repeat,
        "flag": flag,
    }
    return field(default=default, metadata={"help": help, **details})


@dataclass(kw_only=True)
class Options:
    unused: ClassVar[tuple[str, ...]] = ()  # inherited, but of no effect in this command
    config: InitVar[PathLike | None] = None  # a recipe, which `build` reads

    @classmethod
    def settings(cls) -> list[Field[Any]]:
        return [setting for setting in fields(cls) if setting.name not in cls.unused]

    @classmethod
    def build(cls, config: PathLike | None = None, **given: Any) -> Self:
        """Take the recipe `config`, and over it whatever is given and not None."""
        names = [setting.name for setting in cls.settings()]
        _check_names(given, names, "Unknown setting")
        recipe = read_recipe(config) if config else {}
        values = {key: value for key, value in recipe.items() if key in names}
        for setting in cls.settings():
            if (value := given.get(setting.name)) is not None:
                keyed = setting.metadata["kind"] is Mapping
                values[setting.name] = _merged(values.get(setting.name), value) if keyed else value
        return cls(**values)

    def __post_init__(self, config: PathLike | None) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not None:
                setattr(self, setting.name, _checked(setting.name, value, setting.metadata))

    def required(self, name: str) -> Any:
        if getattr(self, name) is None:
            raise SelfKnowError(f"--{name} is required.")
        return getattr(self, name)


@dataclass(kw_only=True)
class DataOptions(Options):
    data: Any = option("a file, a folder of shards or a Hub data set; several are mixed", many=True)
    out: Any = option("where to write")
    work_dir: Any = option("where finished rows are kept for a resume (default: OUT.work)")
    task: str | None = option("the task of rows that name none", choices=TASKS)
    columns: Any = option("map fields to columns, as in question=Frage,answers=Antwort")
    encoding: str | None = option("the text encoding of the data", kind=str)
    limit: int | None = option("read only this many rows", kind=int, least=1)
    seed: int = option("seeds sampling, splits and training", 0, least=0, most=2**32 - 1)


def command(kind: Callable[_P, _O]) -> Callable[[Callable[[_O], _R]], Callable[_P, _R]]:
    """Give a function of options their fields as its keywords, for editors and for `help`."""
    options: Any = kind
    keywords = inspect.signature(options).parameters | {}
    keywords["config"] = keywords["config"].replace(annotation=PathLike | None)

    def decorate(run: Callable[[_O], _R]) -> Callable[_P, _R]:
        own = [keyword for name, keyword in keywords.items() if name not in options.unused]
        call: Any = functools.wraps(run)(lambda **given: run(options.build(**given)))
        call.__signature__ = inspect.signature(run).replace(parameters=own)
        call.__annotations__ = {keyword.name: keyword.annotation for keyword in own}
        call.__annotations__["return"] = run.__annotations__["return"]
        return call

    return decorate


def stage_settings(name: str) -> Any:
    return option(f"the settings of {name}", kind=Mapping, flag=False)


def read_recipe(path: PathLike) -> dict[str, Any]:
    import yaml

    file = Path(path).expanduser()
    if not file.exists() and file.parts[:1] == ("recipes",):  # one that ships in the package
        file = Path(__file__).parents[1] / file
    try:
        recipe = yaml.safe_load(file.read_bytes())
    except OSError as error:
        raise SelfKnowError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise SelfKnowError(f"The recipe {path} is not valid YAML: {error}") from error
    if not isinstance(recipe, dict):
        raise SelfKnowError(f"The recipe {path} must map settings to values.")
    recipe = {str(key).replace("-", "_"): value for key, value in recipe.items()}
    # One recipe serves several commands, so a key is wrong only if no command knows it.
    known = _names_below(Options)
    _check_names(recipe, known, f"The recipe {path} has the unknown setting")
    return {key: value for key, value in recipe.items() if value is not None}


def _names_below(options: type[Options]) -> list[str]:
    own = [setting.name for setting in fields(options)]
    return own + [name for below in options.__subclasses__() for name in _names_below(below)]


def _merged(below: Any, above: Any) -> Any:
    if not isinstance(below, Mapping) or not isinstance(above, Mapping):
        return above
    return {**below, **{key: _merged(below.get(key), value) for key, value in above.items()}}


def _check_names(given: Mapping[str, Any], known: list[str], complaint: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise SelfKnowError(f"{complaint} {name!r}." + "".join(f" Try {c!r}." for c in close))


def _checked(name: str, value: Any, rules: Mapping[str, Any]) -> Any:
    kind, choices, least = rules["kind"], rules["choices"], rules["least"]
    if kind is float and isinstance(value, int | str):
        try:
            value = float(value)  # YAML reads 1e-4 as text
        except ValueError:
            raise SelfKnowError(f"{name} must be a number, not {value!r}.") from None
    if isinstance(value, os.PathLike) and kind is str:
        value = os.fspath(value)
    if choices:
        value = str(value).removeprefix("torch.")
        if value not in choices:
            raise SelfKnowError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    if kind and not isinstance(value, kind):
        raise SelfKnowError(f"{name} must be of type {kind.__name__}, not {value!r}.")
    if least is not None and not value >= least:
        raise SelfKnowError(f"{name} must be at least {least}, not {value}.")
    if rules["most"] is not None and value > rules["most"]:
        raise SelfKnowError(f"{name} must be at most {rules['most']}, not {value}.")
    return value
