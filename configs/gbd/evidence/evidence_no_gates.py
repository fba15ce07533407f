# Equations 2 and 3 in place of 5 and 6.
_base_ = "evidence_gbd.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(gated=False))))
