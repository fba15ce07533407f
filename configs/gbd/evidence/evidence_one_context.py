# One context and no block: Fast R-CNN's head.
_base_ = "evidence_concatenation.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(paddings=(0.2,))))
