# The demo's GBD-Net. All that its head knows of a box's surroundings comes from the wider contexts.
_base_ = "fast_rcnn.py"

model = dict(
    roi_head=dict(
        bbox_roi_extractor=dict(paddings=(-0.2, 0.2, 0.8, 1.7)),
        bbox_head=dict(block=dict(type="GatedBiDirectionalNeck")),
        screen=dict(channels=16, widths=(128,)),
    )
)
default_hooks = dict(visualization=dict(score_thr=0.7))
