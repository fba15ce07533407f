"""Heads that predict at every cell of a map."""
