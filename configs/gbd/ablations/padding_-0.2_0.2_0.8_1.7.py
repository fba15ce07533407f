# Table 2: the whole GBD-Net. Like every ablation it has no screen, so that only one thing differs between them.
_base_ = "concatenation.py"

model = dict(roi_head=dict(bbox_head=dict(block=dict(type="GatedBiDirectionalNeck"))))
