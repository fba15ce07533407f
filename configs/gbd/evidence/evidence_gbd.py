# The paper's equations.
_base_ = "evidence_concatenation.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(type="GatedBiDirectionalNeck"))))
