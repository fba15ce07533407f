# The demo's GBD-Net, at less cost to build and to run.
_base_ = "mmdet_gbd::demo/fast_rcnn_gbd.py"

model = dict(backbone=dict(channels=(8, 8, 8, 8)))  # Of the stages that timm makes, and then drops as unused
proposals = dict(count=20)
