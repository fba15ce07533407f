# GBD at two resolutions: the tight contexts read the fine level, and the wide ones the tokens.
_base_ = "faster_rcnn_dinov2_fine_voc07.py"

model = dict(
    roi_head=dict(
        bbox_roi_extractor=dict(paddings=(-0.2, 0.2, 0.8, 1.7), sources=(0, 0, 1, 1)),
        bbox_head=dict(block=dict(type="GatedBiDirectionalNeck", merge="max", shortcut=0.5, inner_channels=32)),
    )
)
