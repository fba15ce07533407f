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
        train_from="layer2",
        init_cfg=dict(type="Pretrained", checkpoint="timm://resnet18.tv_in1k"),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(output_size=7), out_channels=256),
        bbox_head=dict(
            in_channels=256,
            roi_feat_size=7,
            tail=dict(_delete_=True, type="TimmTail", model_name="resnet18", first="layer4"),
            dropout=0.0,
            num_classes=20,
        ),
        screen=dict(channels=64, widths=(256, 256)),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=32))),
)

train_dataloader = dict(batch_size=8, num_workers=2)
optim_wrapper = dict(
    optimizer=dict(lr=1.5e-4),
    # These layers start from nothing.
    paramwise_cfg=dict(custom_keys=dict(screen=dict(lr_mult=10), fc_=dict(lr_mult=5), block=dict(lr_mult=5))),
)
auto_scale_lr = dict(base_batch_size=8)
val_evaluator = test_evaluator = dict(iou_thrs=[0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95])
