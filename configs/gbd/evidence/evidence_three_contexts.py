# The best variant on the paper's three contexts.
_base_ = "evidence_best.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(paddings=(-0.2, 0.2, 1.7))))
