"""Run first by `conftest.py`, and by each Python that the tests start."""

import atexit
import gc
import os

# Collecting garbage takes a third of the time to import MMDetection and exit.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
# The tests' tensors are so small that PyTorch's threads would spend most of their time spinning between them.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
