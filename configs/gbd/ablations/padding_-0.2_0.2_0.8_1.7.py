# Table 2: the whole GBD-Net. Like every ablation it has no screen, so that only one thing differs between them.
_base_ = "../fast_rcnn_gbd_bninception_ilsvrc.py"

model = dict(roi_head=dict(screen=None))
