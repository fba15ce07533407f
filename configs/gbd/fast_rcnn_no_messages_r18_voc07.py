# The control: the same layers, with each context talking only to itself.
_base_ = "fast_rcnn_gbd_r18_voc07.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(messages=False))))
