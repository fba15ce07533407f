"""evaluation"""

import mmdet_gbd.compat.ready  # noqa: F401
from mmdet_gbd.evaluation.coco import GBDCocoMetric
from mmdet_gbd.evaluation.ilsvrc import ILSVRCMetric
from mmdet_gbd.evaluation.matching import Rules, Scene
from mmdet_gbd.evaluation.threshold import best_f1_threshold
from mmdet_gbd.evaluation.voc import GBDVOCMetric

__all__ = ["GBDCocoMetric", "GBDVOCMetric", "ILSVRCMetric", "Rules", "Scene", "best_f1_threshold"]
