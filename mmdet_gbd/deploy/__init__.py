"""Exporting a model, and running the exported file. Only exporting needs PyTorch."""
