"""Timing our implementation against a baseline, in turn, in one run."""
