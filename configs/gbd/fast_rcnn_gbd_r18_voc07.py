# The paper's detector at a size that trains on a CPU: four contexts, and the block before ResNet-18's last stage.
_base_ = "fast_rcnn_r18_voc07.py"

model = dict(
    roi_head=dict(
        bbox_roi_extractor=dict(paddings=(-0.2, 0.2, 0.8, 1.7)),
        bbox_head=dict(block=dict(type="GatedBiDirectionalNeck", inner_channels=64, shortcut=0.5)),
    )
)
