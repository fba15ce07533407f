# Faster R-CNN at two resolutions: a frozen DINOv2-small on a shrunken picture, and the first half of ResNet-18 on the
# whole one. With one context and no block, it is the baseline of the other `*_dinov2_fine_voc07.py`.
_base_ = "../common/faster_rcnn_voc07.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=16, non_blocking=True),
    backbone=dict(
        type="TwoResolutionBackbone",
        model_name="vit_small_patch14_dinov2",
        out_indices=(7, 11),
        frozen=True,
        init_cfg=dict(type="Pretrained", checkpoint="timm://vit_small_patch14_dinov2.lvd142m"),
        dynamic_img_size=True,
        token_stride=16,
        fine=dict(model_name="resnet18", out_indices=(1, 2), train_from="layer2", norm_eval=False),
        fine_checkpoint="timm://resnet18.tv_in1k",
    ),
    neck=dict(
        type="TwoResolutionPyramid", fine_channels=[64, 128], in_channels=[384, 384], out_channels=128, dropout=0.1
    ),
    rpn_head=dict(
        type="BatchedRPNHead",
        anchor_generator=dict(strides=[8, 16, 32, 64], base_sizes=[12, 30, 75, 180], scales=[1, 1.42, 2]),
        # At MMDetection's weights, the RPN's losses are too small to shape the neck.
        loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=True, loss_weight=4),
        loss_bbox=dict(loss_weight=8),
    ),
    roi_head=dict(
        type="RefiningRoIHead",
        cascade=True,
        iou_power=1,
        screen=dict(channels=64, widths=(256, 256)),
        bbox_roi_extractor=dict(
            type="MultiContextRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=5, sampling_ratio=2),
            out_channels=128,
            featmap_strides=[8, 16],
            paddings=(0.2,),
            sources=(0,),
        ),
        bbox_head=dict(
            type="GBDBBoxHead",
            in_channels=128,
            roi_feat_size=5,
            tail=dict(type="FCTail", widths=(512, 512)),
            num_classes=20,
            reg_class_agnostic=True,
            reg_decoded_bbox=True,
            loss_bbox=dict(type="GIoULoss", loss_weight=5),
        ),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(pos_iou_thr=0.6)),
        rpn_proposal=dict(nms_pre=150, max_per_img=200),
        rcnn=dict(sampler=dict(num=96)),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=150, max_per_img=100),
        rcnn=dict(screen_thr=0.05, objectness_power=0.3, nms=dict(iou_threshold=0.45), vote_iou=0.7),
    ),
)

resize = dict(type="Resize", scale=(416, 320), keep_ratio=True)
mirror = dict(type="RandomFlip", prob=1.0)
# Three views of each image, so that the transformer's maps can be cached.
views = [[resize], [dict(resize, scale=(352, 272)), mirror], [dict(resize, scale=(480, 368)), mirror]]
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="RandomChoice", transforms=views),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    resize,
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline, use_ignored=True))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
train_cfg = dict(max_epochs=10, val_interval=10)
optim_wrapper = dict(optimizer=dict(lr=1e-3, weight_decay=0.1))
default_hooks = dict(feature_cache=dict(max_gb=40))
