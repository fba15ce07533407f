# The shipped detector as a starting point for `--data`. The classifiers start afresh if the class count differs.
_base_ = "faster_rcnn_gbd_dinov2_voc07.py"

load_from = "mmdet_gbd://faster_rcnn_gbd_dinov2_voc07"
train_cfg = dict(max_epochs=3, val_interval=3)
