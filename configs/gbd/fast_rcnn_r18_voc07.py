# Fast R-CNN with one context, at a size that trains on a CPU. ResNet-18's last stage runs on each region.
_base_ = [
    "../_base_/models/fast_rcnn_bninception.py",
    "../_base_/datasets/voc07.py",
    "../_base_/schedules/adamw_4e.py",
    "../_base_/default_runtime.py",
]

model = dict(
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True),
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        model_name="resnet18",
        out_indices=(3,),
        frozen=True,  # Its features are computed once, and cached.
        init_cfg=dict(type="Pretrained", checkpoint="timm://resnet18.tv_in1k"),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(output_size=6), out_channels=256),
        bbox_head=dict(
            in_channels=256,
            roi_feat_size=6,
            # Max-pooled regions have other statistics than the pictures that the stage was trained on.
            tail=dict(_delete_=True, type="TimmTail", model_name="resnet18", first="layer4", norm_eval=False),
            dropout=0.0,
            num_classes=20,
        ),
        screen=dict(channels=64, widths=(256, 256)),
    ),
    test_cfg=dict(rcnn=dict(vote_iou=0.5)),
)

test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(700, 600), keep_ratio=True),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="AddProposals", max_proposals=1000),
    dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
]
train_dataloader = dict(batch_size=8, num_workers=2)
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

train_cfg = dict(max_epochs=8, val_interval=8)
optim_wrapper = dict(
    optimizer=dict(lr=2e-4),
    # These layers start from nothing.
    paramwise_cfg=dict(custom_keys=dict(screen=dict(lr_mult=10), fc_=dict(lr_mult=5), block=dict(lr_mult=5))),
)
auto_scale_lr = dict(base_batch_size=8)
default_hooks = dict(feature_cache=dict(in_tests=True))
val_evaluator = test_evaluator = dict(iou_thrs=[0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95])
