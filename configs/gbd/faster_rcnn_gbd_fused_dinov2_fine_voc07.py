# GBD with every context on the fine level, which fuses both streams.
_base_ = "faster_rcnn_gbd_dinov2_fine_voc07.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(sources=(0, 0, 0, 0))))
