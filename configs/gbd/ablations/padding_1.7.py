# Table 2: one context, and so no block.
_base_ = "../fast_rcnn_bninception_ilsvrc.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(paddings=(1.7,))))
