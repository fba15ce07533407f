"""Two patches, which send MMEngine's local and downloaded checkpoints through other readers.

MMEngine calls `torch.load` with its defaults. Before PyTorch 2.6 that runs any code in the file, and since then it
refuses MMEngine's own checkpoints.
"""

from collections.abc import Callable
from typing import Any

import mmengine.runner.checkpoint


def replace_readers(read_file: Callable[..., Any], read_url: Callable[..., Any]) -> None:
    """Replace the loader of local files, and the `load_url` in which `https://` and the model zoos' schemes end."""

    def load_from_local(filename: str, map_location: Any) -> Any:  # MMEngine's log quotes this name.
        return read_file(filename, map_location)

    def load_url(url: str, model_dir: str | None = None, map_location: Any = None, progress: bool = True) -> Any:
        return read_url(url, map_location, model_dir, progress)

    mmengine.runner.checkpoint.CheckpointLoader.register_scheme("", load_from_local, force=True)
    mmengine.runner.checkpoint.load_url = load_url
