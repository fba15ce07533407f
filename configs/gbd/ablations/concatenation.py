# "BN+FC+FRCN" in table 1: the four contexts without messages.
_base_ = "padding_-0.2_0.2_0.8_1.7.py"

model = dict(roi_head=dict(bbox_head=dict(block=None)))
