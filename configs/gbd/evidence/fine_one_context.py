# One context, on the fine level, and no block.
_base_ = "fine_gbd.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(paddings=(0.2,), sources=(0,)), bbox_head=dict(block=None)))
