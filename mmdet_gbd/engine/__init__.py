"""Our runner, and the hooks, loops and wrappers that a config can name."""

import mmdet_gbd.compat.ready  # noqa: F401
from mmdet_gbd.compat.cpu import CpuAmpOptimWrapper, CpuDistributedDataParallel
from mmdet_gbd.engine.drawings import WholeDrawingsHook
from mmdet_gbd.engine.feature_cache.hook import FeatureCacheHook
from mmdet_gbd.engine.finetuning.best_model import BestModelHook
from mmdet_gbd.engine.finetuning.fine_stream import FineStreamHook
from mmdet_gbd.engine.finetuning.loop import FineTuneLoop
from mmdet_gbd.engine.finetuning.mask_branch import MaskBranchHook, MaskRateConstructor
from mmdet_gbd.engine.finetuning.more_depths import MoreDepthsHook
from mmdet_gbd.engine.finite_loss import FiniteLossHook
from mmdet_gbd.engine.freezing import TrainOnlyHook
from mmdet_gbd.engine.loops import ResumableIterLoop
from mmdet_gbd.engine.muon import BlockMuon
from mmdet_gbd.engine.report_hook import ReportHook
from mmdet_gbd.engine.runner import GBDRunner
from mmdet_gbd.engine.shared_batch import SharedBatchSampler
from mmdet_gbd.engine.throughput import ThroughputHook

__all__ = [
    "BestModelHook",
    "BlockMuon",
    "CpuAmpOptimWrapper",
    "CpuDistributedDataParallel",
    "FeatureCacheHook",
    "FineStreamHook",
    "FineTuneLoop",
    "FiniteLossHook",
    "GBDRunner",
    "MaskBranchHook",
    "MaskRateConstructor",
    "MoreDepthsHook",
    "ReportHook",
    "ResumableIterLoop",
    "SharedBatchSampler",
    "ThroughputHook",
    "TrainOnlyHook",
    "WholeDrawingsHook",
]
