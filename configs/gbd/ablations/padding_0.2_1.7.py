# Table 2: messages between fewer contexts.
_base_ = "padding_-0.2_0.2_0.8_1.7.py"

model = dict(roi_head=dict(bbox_roi_extractor=dict(paddings=(0.2, 1.7))))
