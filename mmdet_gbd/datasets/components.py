"""What this package offers that needs MMDetection. Importing it registers the datasets."""

import mmdet_gbd.compat.ready  # noqa: F401
from mmdet_gbd.datasets.check import check_config
from mmdet_gbd.datasets.coco import GBDCocoDataset
from mmdet_gbd.datasets.configs import SPLITS, config_classes
from mmdet_gbd.datasets.folder import apply_data
from mmdet_gbd.datasets.ilsvrc import ILSVRCDataset
from mmdet_gbd.datasets.labelme import GBDLabelMeDataset
from mmdet_gbd.datasets.report import Report
from mmdet_gbd.datasets.stock import read_proposal_files_safely
from mmdet_gbd.datasets.voc import GBDVOCDataset
from mmdet_gbd.datasets.yolo import GBDYOLODataset

__all__ = [
    "SPLITS",
    "GBDCocoDataset",
    "GBDLabelMeDataset",
    "GBDVOCDataset",
    "GBDYOLODataset",
    "ILSVRCDataset",
    "Report",
    "apply_data",
    "check_config",
    "config_classes",
    "read_proposal_files_safely",
]
