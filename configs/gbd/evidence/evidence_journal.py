# The journal version, which is the best variant without its gates.
_base_ = "evidence_best.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(gated=False))))
