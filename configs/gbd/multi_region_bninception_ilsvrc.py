# Section 4.3's other model: ten regions of each box, concatenated.
_base_ = "fast_rcnn_bninception_ilsvrc.py"

_regions = dict(_delete_=True, type="MultiRegionRoIExtractor", output_size=14, out_channels=608, featmap_stride=16)
model = dict(roi_head=dict(bbox_roi_extractor=_regions))
del _regions
