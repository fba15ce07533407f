# The shipped detector: Faster R-CNN with GBD on a frozen DINOv2-small.
_base_ = "faster_rcnn_dinov2_voc07.py"

model = dict(
    roi_head=dict(
        bbox_roi_extractor=dict(paddings=(-0.2, 0.2, 0.8, 1.7)),
        bbox_head=dict(block=dict(type="GatedBiDirectionalNeck", merge="max", shortcut=0.5, inner_channels=32)),
        screen=dict(channels=64, widths=(256, 256)),
    ),
    test_cfg=dict(rcnn=dict(screen_thr=0.05)),
)
