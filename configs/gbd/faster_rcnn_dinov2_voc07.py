# The shipped detector without GBD: the same backbone and recipe, with one context and no block.
_base_ = "faster_rcnn_gbd_dinov2_voc07.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(paddings=(0.2,)), bbox_head=dict(block=None), screen=None))
