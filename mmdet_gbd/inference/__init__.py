"""Running a model on pictures and videos, and drawing what it finds."""

import mmdet_gbd.compat.ready  # noqa: F401
