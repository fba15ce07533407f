"""Timing our implementation against a baseline, in turn, in one run."""

import mmdet_gbd.compat.ready  # noqa: F401
