# The paper's best model. Each context is cropped from the pixels, and the block stays between 4d and 4e.
_base_ = "fast_rcnn_gbd_bninception_ilsvrc.py"

model = dict(
    backbone=dict(_delete_=True, type="Pixels", init_cfg=_base_.model.backbone.init_cfg),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(type="RoIAlign", output_size=224), out_channels=3, featmap_strides=[1]),
        bbox_head=dict(in_channels=3, roi_feat_size=224, stem=dict(type="BNInception", last="4d"), recompute=16),
        screen=None,  # The screen reads a feature map, and this backbone gives only pixels.
    ),
)
