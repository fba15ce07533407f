"""Importing this spares each run some fixed costs. The tests that start a cold process still pay, and cover, them."""

import functools
import time

import mmengine.config.config
import mmengine.runner.runner

from mmdet_gbd.engine import logs


class Clock:
    """Moves only when someone waits, and then by a second at once."""

    now = 4e9  # Far from the names that the real clock gives to log folders

    def sleep(self, seconds):
        self.now += 1

    def strftime(self, layout):
        return time.strftime(layout, time.gmtime(self.now))


logs.time = Clock()
mmengine.config.config.FormatCode = lambda text, **style: (text, False)  # Lays a config out for the log
mmengine.runner.runner.collect_env = functools.cache(mmengine.runner.runner.collect_env)  # Starts the compiler
