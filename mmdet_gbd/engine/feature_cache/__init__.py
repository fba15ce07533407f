"""Keeping the results of frozen modules on disk, so that each image goes through them once."""
