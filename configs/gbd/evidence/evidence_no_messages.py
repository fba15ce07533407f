# The control: the best variant's layers, with each context talking only to itself.
_base_ = "evidence_best.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(messages=False))))
