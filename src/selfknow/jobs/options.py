"""Declare a command's settings. A field is at once a flag, a recipe key and a Python keyword."""

import difflib
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import InitVar, dataclass, field, fields
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Any,
    Literal,
    NamedTuple,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from selfknow.data.records import Task
from selfknow.errors import SelfKnowError


class DataFrame(Protocol):
    def iterrows(self) -> Any: ...


SAVE_SECONDS = 300.0
PathLike = str | os.PathLike[str]
# A path or Hub id, or a mapping with one; a list of those; or rows, such as a `datasets.Dataset`.
Data = PathLike | Mapping[str, Any] | Iterable[PathLike | Mapping[str, Any]] | DataFrame
_P = ParamSpec("_P")
_O = TypeVar("_O", bound="Options")
_R = TypeVar("_R")


def option(
    help: str,
    default: Any = None,
    *,
    least: float | None = None,
    most: float | None = None,
    action: Literal["extend", "append"] | None = None,
) -> Any:
    """Declare a setting, whose annotation gives its type and its choices.

    `action` makes a list of a flag's values: "extend" takes several at a time, and "append" one.
    """
    rules = {"help": help, "least": least, "most": most, "action": action}
    return field(default=default, metadata=rules)


class Setting(NamedTuple):
    """A declared field. `kind` is None if it takes several types, which its reader tells apart."""

    name: str
    default: Any
    kind: type | None
    choices: tuple[str, ...] | None
    help: str
    least: float | None
    most: float | None
    action: str | None

    def checked(self, value: Any) -> Any:
        name, kind = self.name, self.kind
        if kind is float and isinstance(value, int | str):
            try:
                value = float(value)  # YAML reads 1e-4 as text
            except ValueError:
                raise SelfKnowError(f"{name} must be a number, not {value!r}.") from None
        if kind is str and isinstance(value, os.PathLike):
            value = os.fspath(value)
        if self.choices and (value := str(value).removeprefix("torch.")) not in self.choices:
            raise SelfKnowError(f"{name} must be one of {', '.join(self.choices)}, not {value!r}.")
        if kind and not isinstance(value, kind):
            raise SelfKnowError(f"{name} must be of type {kind.__name__}, not {value!r}.")
        if self.least is not None and not value >= self.least:
            raise SelfKnowError(f"{name} must be at least {self.least}, not {value}.")
        if self.most is not None and value > self.most:
            raise SelfKnowError(f"{name} must be at most {self.most}, not {value}.")
        return value


@dataclass(kw_only=True)
class Settings:
    """Checked fields. A subclass drops an inherited one by declaring it with `init=False`."""

    @classmethod
    @functools.cache
    def settings(cls) -> list[Setting]:
        hints = get_type_hints(cls)
        own = (f for f in fields(cls) if f.init)
        return [Setting(f.name, f.default, *_read_hint(hints[f.name]), **f.metadata) for f in own]

    @classmethod
    def build(cls, **given: Any) -> Self:
        """Take whatever is given and not None."""
        _check_names(given, [setting.name for setting in cls.settings()], "Unknown setting")
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self, *_: Any) -> None:
        for setting in self.settings():
            if (value := getattr(self, setting.name)) is not None:
                setattr(self, setting.name, setting.checked(value))


@dataclass(kw_only=True)
class Options(Settings):
    """A command's settings, which may stand at the top of a recipe."""

    config: InitVar[PathLike | None] = None  # the recipe, which `build` reads

    @classmethod
    def build(cls, config: PathLike | None = None, **given: Any) -> Self:
        """Take the recipe `config`, and over it whatever is given and not None."""
        recipe = cls.recipe(read_recipe(config) if config else {}, given)
        for setting in cls.settings():
            below, above = recipe.get(setting.name), given.get(setting.name)
            if above is None:
                given[setting.name] = below
            elif setting.kind is Mapping:
                given[setting.name] = merged(below, above)
        return super().build(**given)

    @classmethod
    def recipe(cls, own: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """What lies under `given`. A command may lay a recipe of its own under the user's."""
        return own

    def required(self, name: str) -> Any:
        if getattr(self, name) is None:
            raise SelfKnowError(f"--{name} is required.")
        return getattr(self, name)


@dataclass(kw_only=True)
class DataOptions(Options):
    data: Data | None = option(
        "a file, a folder of shards or a Hub data set; several are mixed", action="extend"
    )
    out: PathLike | None = option("where to write")
    work_dir: PathLike | None = option(
        "where finished rows are kept for a resume (default: OUT.work)"
    )
    task: Task | None = option("the task of rows that name none")
    columns: Mapping[str, str] | str | None = option(
        "map fields to columns, as in question=Frage,answers=Antwort"
    )
    encoding: str | None = option("the text encoding of the data")
    limit: int | None = option("read only this many rows", least=1)
    seed: int = option("seeds sampling, splits and training", 0, least=0, most=2**32 - 1)


def command(kind: Callable[_P, _O]) -> Callable[[Callable[[_O], _R]], Callable[_P, _R]]:
    """Give a function of options their fields as its keywords, for editors and for `help`.

    The result has their class as `options`, and the function as `__wrapped__`.
    """
    options: Any = kind
    keywords = inspect.signature(options).parameters | {}
    keywords["config"] = keywords["config"].replace(annotation=PathLike | None)

    def decorate(run: Callable[[_O], _R]) -> Callable[_P, _R]:
        def with_keywords(*positional: Any, **given: Any) -> _R:
            if positional:
                first = "data" if "data" in keywords else "model"
                name = run.__name__
                raise TypeError(f"{name}() takes keywords only, as in {name}({first}=...).")
            return run(options.build(**given))

        call: Any = functools.wraps(run)(with_keywords)
        call.options = options
        call.__signature__ = inspect.signature(run).replace(parameters=[*keywords.values()])
        call.__annotations__ = {name: keyword.annotation for name, keyword in keywords.items()}
        call.__annotations__["return"] = run.__annotations__["return"]
        return call

    return decorate


def find_shipped(path: PathLike) -> Path:
    """A path under recipes/ that is not in the working directory means one that ships."""
    file, package = Path(path).expanduser(), Path(__file__).parents[1]
    roots = [package, package.parents[1]] * (file.parts[:1] == ("recipes",))  # or a checkout's
    return next((each for each in [file, *(root / file for root in roots)] if each.exists()), file)


def _with_shipped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_shipped(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_with_shipped, value))
    is_path = isinstance(value, str) and value.startswith("recipes/data/")
    return str(find_shipped(value)) if is_path else value


def read_recipe(path: PathLike) -> dict[str, Any]:
    recipe = _with_shipped(read_yaml(find_shipped(path), f"recipe {path}"))
    if not isinstance(recipe, dict):
        raise SelfKnowError(f"The recipe {path} must map settings to values.")
    recipe = {str(key).replace("-", "_"): value for key, value in recipe.items()}
    # One recipe serves several commands, so a key is wrong only if no command knows it.
    _check_names(recipe, _names_below(Options), f"The recipe {path} has the unknown setting")
    return recipe


def read_yaml(path: PathLike, name: str) -> Any:
    """A YAML or JSON file, which messages call "the `name`"."""
    import yaml

    try:
        return yaml.safe_load(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise SelfKnowError(f"Cannot read the {name}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise SelfKnowError(f"The {name} is not valid YAML: {error}") from error


def _read_hint(hint: Any) -> tuple[type | None, tuple[str, ...] | None]:
    """The one type that an annotation allows, and its choices. A path is kept as text."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    first, *others = (member for member in members if member not in (NoneType, os.PathLike[str]))
    if others:
        return None, None
    if get_origin(first) is Literal:
        return str, get_args(first)
    return get_origin(first) or first, None


def _names_below(options: type[Options]) -> list[str]:
    own = [setting.name for setting in fields(options)]
    return own + [name for below in options.__subclasses__() for name in _names_below(below)]


def merged(below: Any, above: Any) -> Any:
    if not isinstance(below, Mapping) or not isinstance(above, Mapping):
        return above
    return {**below, **{key: merged(below.get(key), value) for key, value in above.items()}}


def _check_names(given: Mapping[str, Any], known: list[str], complaint: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise SelfKnowError(f"{complaint} {name!r}." + "".join(f" Try {c!r}." for c in close))
