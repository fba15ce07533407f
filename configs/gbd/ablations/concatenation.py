# "BN+FC+FRCN" in table 1: the four contexts without messages.
_base_ = "../fast_rcnn_bninception_ilsvrc.py"

model = dict(
    roi_head=dict(bbox_roi_extractor=dict(paddings=(-0.2, 0.2, 0.8, 1.7)), bbox_head=dict(recompute_if_small=96))
)
