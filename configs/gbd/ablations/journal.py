# The block of the journal version, as the authors released it: h0 + 0.5 max(h1, h2), without gates.
_base_ = "padding_-0.2_0.2_0.8_1.7.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(gated=False, merge="max", shortcut=0.5))))
