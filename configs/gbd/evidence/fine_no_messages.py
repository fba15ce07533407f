# The control: the same layers, with each context talking only to itself.
_base_ = "fine_gbd.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(messages=False))))
