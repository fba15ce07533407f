"""The config that MMDetection 2 stores as text in `meta["config"]`, and that `Runner.resume` executes."""

import ast
from typing import Any

from mmdet_gbd.compat.pickles import CodeInPickleError

_HARMLESS_CALLS = ("dict", "range")
_HARMLESS_NODES = (
    *(ast.Module, ast.Expr, ast.Assign, ast.AnnAssign, ast.keyword, ast.expr_context),
    *(ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.UnaryOp, ast.unaryop, ast.BinOp, ast.operator),
)


def drop_executable_config(checkpoint: Any) -> None:
    """Remove that text, in place, if executing it could do more than build data."""
    try:  # The runner's own look-ups, which work on more types than dictionaries
        meta = checkpoint["meta"] if "meta" in checkpoint else {}  # noqa: SIM401
        text = meta["config"] if "config" in meta else None  # noqa: SIM401
    except Exception:  # Then the runner cannot reach a text either.
        return
    if _may_run_code(text):
        if not isinstance(checkpoint, dict):
            raise CodeInPickleError("the text of a config")
        checkpoint["meta"] = {key: meta[key] for key in meta if key != "config"}


def _may_run_code(text: object) -> bool:
    if not isinstance(text, str):
        return False
    if "{{" in text:  # MMEngine replaces these before it parses the text.
        return True
    try:
        return not all(map(_is_harmless, ast.walk(ast.parse(text))))
    except (SyntaxError, ValueError):
        return False


def _is_harmless(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name)):
            return name in _HARMLESS_CALLS
        case ast.Name(id=name, ctx=ast.Store()):  # `_base_` and `custom_imports` make MMEngine run other files.
            return not name.startswith("_") and name not in ("custom_imports", *_HARMLESS_CALLS)
        case ast.Name(id=name) | ast.Attribute(attr=name, ctx=ast.Load()):
            return not name.startswith("_")
    return isinstance(node, _HARMLESS_NODES)
