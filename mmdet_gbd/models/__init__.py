"""The components that we add to MMDetection's `MODELS` registry."""

import mmdet_gbd.compat.ready  # noqa: F401
from mmdet_gbd.models.assigners import SlicedMaxIoUAssigner
from mmdet_gbd.models.backbones.bninception import BNInception
from mmdet_gbd.models.backbones.pixels import Pixels
from mmdet_gbd.models.backbones.timm_backbone import TimmBackbone
from mmdet_gbd.models.backbones.two_resolution import TwoResolutionBackbone
from mmdet_gbd.models.bbox_heads.fc_tail import FCTail
from mmdet_gbd.models.bbox_heads.gbd_bbox_head import GBDBBoxHead
from mmdet_gbd.models.bbox_heads.timm_tail import TimmTail
from mmdet_gbd.models.dense_heads.batched_rpn_head import BatchedRPNHead
from mmdet_gbd.models.necks.gated_bidirectional import GatedBiDirectionalNeck
from mmdet_gbd.models.necks.token_pyramid import TokenPyramid
from mmdet_gbd.models.necks.two_resolution_pyramid import TwoResolutionPyramid
from mmdet_gbd.models.roi_extractors.multi_context import MultiContextRoIExtractor
from mmdet_gbd.models.roi_extractors.multi_region import MultiRegionRoIExtractor
from mmdet_gbd.models.roi_heads.drop_in import GBDCascadeRoIHead, GBDStandardRoIHead
from mmdet_gbd.models.roi_heads.gbd_roi_head import GBDRoIHead
from mmdet_gbd.models.roi_heads.refining_roi_head import RefiningRoIHead

__all__ = [
    "BNInception",
    "BatchedRPNHead",
    "FCTail",
    "GBDBBoxHead",
    "GBDCascadeRoIHead",
    "GBDRoIHead",
    "GBDStandardRoIHead",
    "GatedBiDirectionalNeck",
    "MultiContextRoIExtractor",
    "MultiRegionRoIExtractor",
    "Pixels",
    "RefiningRoIHead",
    "SlicedMaxIoUAssigner",
    "TimmBackbone",
    "TimmTail",
    "TokenPyramid",
    "TwoResolutionBackbone",
    "TwoResolutionPyramid",
]
