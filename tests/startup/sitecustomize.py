"""The tests' Pythons run this first. Collecting garbage takes a third of importing MMDetection and exiting."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
