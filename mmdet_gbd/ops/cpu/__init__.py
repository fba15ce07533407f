"""Faster routes to the same results, on a CPU."""
