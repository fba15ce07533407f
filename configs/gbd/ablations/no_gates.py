# Equations 2 and 3 in place of 5 and 6, from random weights.
_base_ = "padding_-0.2_0.2_0.8_1.7.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(gated=False))))
