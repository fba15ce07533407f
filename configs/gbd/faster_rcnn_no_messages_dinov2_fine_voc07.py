# The control for GBD at two resolutions: the same layers, with each context talking only to itself.
_base_ = "faster_rcnn_gbd_dinov2_fine_voc07.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(messages=False))))
