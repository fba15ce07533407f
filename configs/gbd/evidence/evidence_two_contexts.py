# The best variant on the better of the paper's two pairs of contexts.
_base_ = "evidence_best.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(paddings=(-0.2, 0.2))))
