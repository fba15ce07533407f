"""What the commands do, as Python calls. `inference` and `detect` load PyTorch only for a model that needs it."""
