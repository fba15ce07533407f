"""Reading, verifying and publishing weights, and the one way to load a model."""

import mmdet_gbd.compat.ready  # noqa: F401
