"""Imports point down this list and never up. The top-level modules, such as `errors`, are below all of it."""

import ast
from pathlib import Path

import mmdet_gbd

PACKAGE = Path(mmdet_gbd.__file__).parent
LAYERS = (
    *("cli", "apis", "benchmark", "recipes", "deploy", "inference", "engine"),
    *("proposals", "evaluation", "checkpoints", "datasets", "models", "ops", "compat"),
)


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = [*filter(None, (getattr(node, "module", None) or "").split(".")), *alias.name.split(".")]
                if parts[0] == "mmdet_gbd":
                    yield from set(parts[1:2]) & set(LAYERS)


def test_imports_point_down():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    upward = [
        f"{path.relative_to(PACKAGE)} imports {other}"
        for place, layer in enumerate(LAYERS)
        for path in (PACKAGE / layer).rglob("*.py")
        for other in imported_layers(path)
        if other in LAYERS[:place]
    ]
    assert upward == []
