"""Reading and writing config files, where MMEngine would misread them."""

import ast
import copy
import linecache
import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import mmengine
from mmengine.config import Config

from mmdet_gbd.errors import GBDError, describe
from mmdet_gbd.files import shipped_config


class LiteralConfig(Config):
    """A config whose dumps read back as they were, and whose copies share nothing with it.

    MMEngine expands `{{...}}` in a file, even inside a string. `inference_detector` changes the loader in a `copy()` of
    the model's config, so that with MMEngine's shallow one a call on an array breaks later calls on files.
    """

    @classmethod
    def copy_of(cls, cfg: Config) -> "LiteralConfig":
        return cls.convert(copy.deepcopy(cfg))

    @classmethod
    def convert(cls, cfg: Config) -> "LiteralConfig":
        """Make `cfg` one of these, in place."""
        object.__setattr__(cfg, "__class__", cls)  # A config's own `__setattr__` would make it an entry.
        return cast(LiteralConfig, cfg)

    def copy(self) -> "LiteralConfig":
        return copy.deepcopy(self)

    @property
    def pretty_text(self) -> str:
        """Kept until the config changes: a run asks for it five times, and laying it out takes half a second."""
        content, (earlier, text) = repr(self.to_dict()), vars(self).get("_laid_out", (None, ""))
        if content != earlier:
            text = _escaped(super().pretty_text)
            object.__setattr__(self, "_laid_out", (content, text))
        return text

    def dump(self, file: str | Path | None = None) -> str | None:
        kind = Path(file or self.filename or "config.py").suffix[1:]
        if kind not in ("json", "yaml", "yml"):
            return super().dump(file)
        text = mmengine.dump(self.to_dict(), file_format=kind)
        if "{{" in text and kind != "json":  # YAML has escapes only in double quotes.
            text = mmengine.dump(self.to_dict(), file_format=kind, default_style='"')
        if file is None:
            return _escaped(text)
        Path(file).write_text(_escaped(text), encoding="utf-8")
        return None


def note_overrides(cfg: Config, options: Mapping[str, Any]) -> None:
    """Remember what the user set by dotted key, so that it wins over later choices. Copies keep it; dumps do not."""
    object.__setattr__(cfg, "_overrides", {**overrides_of(cfg), **options})


def overrides_of(cfg: Config) -> dict[str, Any]:
    return vars(cfg).get("_overrides", {})


def _escaped(text: str) -> str:
    """Braces meet only inside a dump's strings, where Python, JSON and YAML all take this escape."""
    return re.sub(r"(?<=\{)\{", r"\\u007b", text)


def read_config(name: str) -> Config:
    """Read a config file, or a shipped config by its bare name."""
    path = Path(name) if Path(name).is_file() else shipped_config(name)
    try:
        return _parse(path)
    except GBDError:
        raise
    except Exception as error:  # A config is a program, and can raise anything.
        raise GBDError(f"{path}: cannot be read as a config: {describe(error)}.{_hint(error)}") from error


def _parse(path: Path) -> Config:
    """MMEngine takes an `import` as the mark of its newer syntax, which has no `_base_` and allows no calls."""
    tree = ast.parse(path.read_bytes() if path.suffix == ".py" else "", str(path))
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    if "read_base" in names:
        return Config.fromfile(str(path))
    if "_base_" not in names:
        try:
            return Config.fromfile(str(path))
        except RuntimeError:  # The newer syntax refused a call.
            pass
    cfg = Config.fromfile(str(path), lazy_import=False)
    for key in [key for key, value in cfg.items() if callable(value) and getattr(value, "__name__", "") == key]:
        cfg.pop(key)  # An imported name, which could not be dumped
    return cfg


def _hint(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, NameError) and frames[-1].filename == "":  # MMEngine evaluates `_base_` under no file name.
        return ' `_base_` is read before any other line, so write an import in it as __import__("module").name.'
    for frame in frames:
        lines = linecache.getlines(frame.filename)
        if frame.name == "<module>" and any(line.startswith("with read_base") for line in lines):
            return f" {frame.filename} has MMEngine's newer syntax, and cannot be a `_base_`."
    return ""
