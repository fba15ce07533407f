# GBD with every context on the fine level, which fuses both streams.
_base_ = "fine_gbd.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(sources=(0, 0, 0, 0))))
