# Four contexts, concatenated after the shared tail.
_base_ = "evidence_gbd.py"

model = dict(roi_head=dict(bbox_head=dict(block=None)))
