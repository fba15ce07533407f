"""What the commands do, as Python calls."""

import mmdet_gbd.compat.ready  # noqa: F401
