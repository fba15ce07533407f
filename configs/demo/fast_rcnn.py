# The demo's baseline: one context and no block.
_base_ = "fast_rcnn_gbd.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(paddings=(0.2,)), bbox_head=dict(block=None), screen=None))
default_hooks = dict(visualization=dict(score_thr=0.3))  # It is never sure of the class.
