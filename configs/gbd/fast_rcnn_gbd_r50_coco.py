# The paper's detector and recipe on timm's ResNet-50: the block sits before its last stage.
_base_ = "fast_rcnn_gbd_bninception_coco.py"

model = dict(
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True),
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        model_name="resnet50",
        out_indices=(3,),
        train_from="layer2",
        init_cfg=dict(type="Pretrained", checkpoint="timm://resnet50.tv_in1k"),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=1024),
        bbox_head=dict(
            in_channels=1024,
            # Messages at the paper's width, and the shortcut of the authors' own ResNet.
            block=dict(inner_channels=608, shortcut=0.5),
            tail=dict(_delete_=True, type="TimmTail", model_name="resnet50", first="layer4"),
            recompute=48,
        ),
    ),
)
