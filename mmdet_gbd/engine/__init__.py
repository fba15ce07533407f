"""Hooks and wrappers for MMEngine's runner."""

import mmdet_gbd.compat.ready  # noqa: F401
from mmdet_gbd.compat.cpu import CpuAmpOptimWrapper, CpuDistributedDataParallel
from mmdet_gbd.engine.drawings import WholeDrawingsHook
from mmdet_gbd.engine.feature_cache import FeatureCacheHook
from mmdet_gbd.engine.freezing import TrainOnlyHook
from mmdet_gbd.engine.hooks import FiniteLossHook, ThroughputHook
from mmdet_gbd.engine.loops import ResumableIterLoop
from mmdet_gbd.engine.shared_batch import SharedBatchSampler

__all__ = [
    "CpuAmpOptimWrapper",
    "CpuDistributedDataParallel",
    "FeatureCacheHook",
    "FiniteLossHook",
    "ResumableIterLoop",
    "SharedBatchSampler",
    "ThroughputHook",
    "TrainOnlyHook",
    "WholeDrawingsHook",
]
