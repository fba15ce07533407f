"""Exporting a model."""

import mmdet_gbd.compat.ready  # noqa: F401
