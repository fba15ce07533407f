# Four contexts, concatenated after the shared tail.
_base_ = "evidence_one_context.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(paddings=(-0.2, 0.2, 0.8, 1.7))))
