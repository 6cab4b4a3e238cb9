import ast
import sys
from pathlib import Path

import pytest

import selfknow

PACKAGE = Path(selfknow.__file__).parent
LAYERS = ["errors", "kernels", "heads", "chat", "modeling", "data", "jobs", "engines"]
LAYERS += ["labels", "answering", "serve", "eval", "hub", "train", "api", "fok", "rlmf", "gnosis"]
LAYERS += ["__init__", "cli", "__main__"]
TRAVELLING = LAYERS[: LAYERS.index("data")]
# All but Triton come with torch or transformers.
AT_HAND = {
    "torch",
    "transformers",
    "triton",
    "safetensors",
    "huggingface_hub",
    "jinja2",
    "filelock",
}


def imports(layer):
    """Each name that the layer imports, anywhere in its files, with the file."""
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path.name, (module + alias.name).split(".")) for alias in node.names)


def test_every_module_has_a_layer():
    found = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {name.removesuffix(".py") for name in found} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    allowed = {*LAYERS[: LAYERS.index(layer) + 1], "__version__"}
    ours = [
        (file, [*name, "__init__"][1]) for file, name in imports(layer) if name[0] == "selfknow"
    ]
    assert [(file, other) for file, other in ours if other not in allowed] == []


@pytest.mark.parametrize("layer", TRAVELLING)
def test_what_travels_in_an_export_needs_only_torch_and_transformers(layer):
    needed = {name[0] for _, name in imports(layer)}
    assert needed - {*sys.stdlib_module_names, *AT_HAND, "selfknow"} == set()
